package weights_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/tink-crypto/tink-go/v2/insecurecleartextkeyset"
	"github.com/tink-crypto/tink-go/v2/keyset"
	"github.com/tink-crypto/tink-go/v2/streamingaead"

	"github.com/attestgate/attestgate/gateway/weights"
	"github.com/attestgate/attestgate/integration/testenv"
)

// fromDocs returns the first group of a pattern in the page on the format.
func fromDocs(t *testing.T, pattern string) string {
	t.Helper()
	found := regexp.MustCompile("(?s)" + pattern).FindStringSubmatch(read(t, testenv.Root(t), "docs", "sealed-format.md"))
	if found == nil {
		t.Fatalf("the page has nothing like %q", pattern)
	}
	return found[1]
}

func TestPlainTinkOpensFromTheDocs(t *testing.T) {
	associated := strings.ReplaceAll(fromDocs(t, "Associated data \\| `(.*?)`"), `\n`, "\n")
	fileName := fromDocs(t, "becomes `(.*?)`")
	var header, tag, room int
	_, err := fmt.Sscanf(fromDocs(t, "seals to `(.*?)`"), "%d + n + %d × ceil((40 + n) / %d)", &header, &tag, &room)
	must(t, err)

	files := model()
	for _, size := range []int{room - header - 1, room - header, room - header + 1, 2*room - header, 2*room - header + 1, segment} {
		files[fmt.Sprint("edge/", size)] = noise(3, size)
	}
	r := seal(t, files.write(t), 1)
	keyJSON, err := json.Marshal(r.Key)
	must(t, err)
	handle, err := insecurecleartextkeyset.Read(keyset.NewJSONReader(bytes.NewReader(keyJSON)))
	must(t, err)
	cipher, err := streamingaead.New(handle)
	must(t, err)
	for name, want := range files {
		sealed := read(t, r.Dir, strings.Replace(fileName, "NAME", name, 1))
		if n := len(want); len(sealed) != header+n+tag*((header+n+room-1)/room) {
			t.Errorf("%s: %d bytes seal to %d, against the formula", name, n, len(sealed))
		}
		plain, err := cipher.NewDecryptingReader(strings.NewReader(sealed), []byte(strings.Replace(associated, "NAME", name, 1)))
		must(t, err)
		if got, err := io.ReadAll(plain); err != nil || string(got) != want {
			t.Errorf("%s: Tink read %d bytes, error %v; want the %d that were sealed", name, len(got), err, len(want))
		}
	}
	wantTree(t, r.open(t), files)
}

func TestDigestFollowsTheDocs(t *testing.T) {
	var example weights.Manifest
	must(t, json.Unmarshal([]byte(fromDocs(t, "```json\n(.*?)```")), &example))
	if got, want := example.Digest(), fmt.Sprintf("%x", sha256.Sum256([]byte(fromDocs(t, "```text\n(.*?)```")))); got != want {
		t.Errorf("the example's digest is %s, and its encoding hashes to %s", got, want)
	}

	files := model()
	files["tokenizer.json"], files["Z"], files[".git/HEAD"] = "sorts before tokenizer/", "sorts first", "left out"
	script := exec.CommandContext(t.Context(), testenv.Program(t, "sh"), "-c", fromDocs(t, "```sh\n(.*?)```"))
	script.Dir = files.write(t)
	out, err := script.Output()
	must(t, err)
	if want := seal(t, script.Dir, 1).Manifest.Digest() + "\n"; string(out) != want {
		t.Errorf("the script printed %q, want %q", out, want)
	}
}

// Every release must open testdata/format1. Never seal it again.
func TestOpensFormat1(t *testing.T) {
	r := release{Dir: "testdata/format1/sealed"}
	must(t, json.Unmarshal([]byte(read(t, "testdata/format1/release.json")), &r))
	wantTree(t, r.open(t), tree{
		"config.json":         "{}\n",
		"tokenizer/vocab.txt": "",
		"weights.bin":         strings.Repeat("0123456789", 13_200), // two segments
	})
}
