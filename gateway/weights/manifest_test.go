package weights_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tink-crypto/tink-go/v2/insecurecleartextkeyset"
	"github.com/tink-crypto/tink-go/v2/keyset"
	"github.com/tink-crypto/tink-go/v2/streamingaead"

	"github.com/attestgate/attestgate/gateway/weights"
)

func manifestOf(names ...string) weights.Manifest {
	m := weights.Manifest{Format: 1}
	for _, name := range names {
		m.Files = append(m.Files, weights.File{Name: name, Size: 1, SHA256: strings.Repeat("a", 64)})
	}
	return m
}

func TestCheck(t *testing.T) {
	many := func(n int, prefix string) weights.Manifest {
		var names []string
		for i := range n {
			names = append(names, fmt.Sprint(prefix, i))
		}
		return manifestOf(names...)
	}
	edited := func(edit func(*weights.Manifest)) weights.Manifest {
		m := manifestOf("a", "b")
		edit(&m)
		return m
	}
	must(t, manifestOf("a", "a.sealed", "sealed.json", "b/..c", "b/é d").Check())
	must(t, many(10_000, "").Check())
	for _, c := range []struct {
		want string
		m    weights.Manifest
	}{
		{`"../a": its path leaves`, manifestOf("../a")},
		{"leaves", manifestOf("a/../../b")},
		{"leaves", manifestOf("/a")},
		{"empty", manifestOf("")},
		{"empty", manifestOf(".")},
		{"empty", manifestOf("a//b")},
		{"backslash", manifestOf(`..\a`)},
		{"control", manifestOf("a\nb")},
		{"UTF-8", manifestOf("\xff")},
		{"twice", manifestOf("a", "b", "a")},
		{"also the folder", manifestOf("a/b/c", "a.b", "a")},
		{"in the sealed folder", manifestOf("a", "a.sealed/b")},
		{"in the sealed folder", manifestOf("sealed.json/b")},
		{"reserved", manifestOf(".attestgate-partial/journal")},
		{"longer than 240", manifestOf(strings.Repeat("a", 241))},
		{"longer than 1024", manifestOf(strings.Repeat("a/", 512) + "a")},
		{"no files", manifestOf()},
		{"10001 files", many(10_001, "")},
		{"bytes of JSON", many(2000, strings.Repeat("<", 200))},
		{"format 2", edited(func(m *weights.Manifest) { m.Format = 2 })},
		{"negative", edited(func(m *weights.Manifest) { m.Files[1].Size = -1 })},
		{"64.00 TiB", edited(func(m *weights.Manifest) { m.Files[1].Size = math.MaxInt64 })},
		{"hex", edited(func(m *weights.Manifest) { m.Files[1].SHA256 = "a" + strings.Repeat("A", 62) + "a" })},
		{"hex", edited(func(m *weights.Manifest) { m.Files[1].SHA256 = "aa" })},
	} {
		t.Run(c.want, func(t *testing.T) { wantError(t, c.m.Check(), c.want) })
	}
}

func TestDigestCoversEveryFieldButNotOrder(t *testing.T) {
	want := manifestOf("a", "b").Digest()
	if got := manifestOf("b", "a").Digest(); got != want {
		t.Errorf("order changed the digest")
	}
	for i, edit := range []func(*weights.File){
		func(f *weights.File) { f.Name = "c" },
		func(f *weights.File) { f.Size++ },
		func(f *weights.File) { f.SHA256 = strings.Repeat("b", 64) },
	} {
		m := manifestOf("a", "b")
		if edit(&m.Files[1]); m.Digest() == want {
			t.Errorf("edit %d kept the digest", i)
		}
	}
}

func FuzzCheck(f *testing.F) {
	for _, name := range []string{"a/b", "../a", "a", "/", "b.sealed/c"} {
		f.Add(name, "b")
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		if manifestOf(a, b).Check() != nil {
			return
		}
		if a == b || !filepath.IsLocal(a) || filepath.Clean(a) != a || strings.HasPrefix(a, b+"/") || strings.Contains(a, "\n") {
			t.Fatalf("accepted %q and %q", a, b)
		}
	})
}

func TestKeyIsNeverPrinted(t *testing.T) {
	// Whatever is printed must be the same for any two keys.
	printed := func(key weights.Key) string {
		var out bytes.Buffer
		holder := struct{ Public, private weights.Key }{key, key}
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
			fmt.Fprintf(&out, strings.Repeat(verb, 4), key, &key, holder, []weights.Key{key})
		}
		options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		}}
		slog.New(slog.NewJSONHandler(&out, options)).Info("key", "value", key, "pointer", &key, slog.Group("group", "key", key))
		slog.New(slog.NewTextHandler(&out, options)).Info("key", "value", key, "pointer", &key, "holder", holder)
		return out.String()
	}
	source := tree{"a": "a"}.write(t)
	a, b := printed(seal(t, source, 1).Key), printed(seal(t, source, 2).Key)
	if a != b || !strings.Contains(a, "[secret key]") {
		t.Fatalf("two keys print as\n%s\nand\n%s", a, b)
	}
}

func TestKeyJSON(t *testing.T) {
	source := model().write(t)
	r := seal(t, source, 1)
	data, err := json.Marshal(r.Key)
	must(t, err)
	r.Key = weights.Key{}
	wantError(t, r.openTo(t, source), "key is empty")
	_, err = json.Marshal(r.Key)
	wantError(t, err, "key is empty")
	must(t, json.Unmarshal(data, &r.Key))
	wantTree(t, r.open(t), model())

	secret := regexp.MustCompile(`"value":"([^"]+)"`).FindSubmatch(data)[1]
	err = json.Unmarshal(bytes.Replace(data, secret, slices.Concat(secret, []byte("!")), 1), &r.Key)
	if wantError(t, err, "not a Tink keyset"); strings.Contains(err.Error(), string(secret[20:40])) {
		t.Errorf("the error quotes the secret: %v", err)
	}
	other, err := keyset.NewHandle(streamingaead.AES128GCMHKDF4KBKeyTemplate())
	must(t, err)
	var encoded bytes.Buffer
	must(t, insecurecleartextkeyset.Write(other, keyset.NewJSONWriter(&encoded)))
	wantError(t, json.Unmarshal(encoded.Bytes(), &r.Key), "not one AES-256-GCM-HKDF key")
}
