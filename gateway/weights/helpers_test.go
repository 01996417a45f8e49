package weights_test

import (
	"context"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/gateway/weights"
	"github.com/attestgate/attestgate/integration/testenv"
)

const (
	segment = 128 << 10
	shard1  = "model-00001-of-00002.safetensors"
	shard2  = "model-00002-of-00002.safetensors"
)

// A tree is the content of a folder, by file name.
type tree map[string]string

func noise(seed byte, n int) string {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return string(b)
}

// model has two shards of one size, each of several segments.
func model() tree {
	return tree{
		"config.json":                  "{}\n",
		"model.safetensors.index.json": `{"weight_map": {"a": "` + shard1 + `", "b": "` + shard2 + `"}}`,
		shard1:                         noise(1, 3*segment+100),
		shard2:                         noise(2, 3*segment+100),
		"tokenizer/a b+c%#?é.txt":      "odd name",
		"tokenizer/empty":              "",
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}

func (files tree) writeTo(t testing.TB, dir string) string {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(content), 0o644))
	}
	return dir
}

func (files tree) write(t testing.TB) string {
	t.Helper()
	return files.writeTo(t, testenv.MemoryDir(t))
}

func read(t testing.TB, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(data)
}

func readTree(t testing.TB, dir string) tree {
	t.Helper()
	files := tree{}
	must(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			files[strings.TrimPrefix(path, dir+"/")] = read(t, path)
		}
		return err
	}))
	return files
}

func wantTree(t testing.TB, dir string, want tree) {
	t.Helper()
	if got := readTree(t, dir); !maps.Equal(got, want) {
		t.Fatalf("%s holds %q, want %q with their content", dir, slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	}
}

func wantEmpty(t testing.TB, dir string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil || len(entries) > 0 {
		t.Fatalf("%s holds %v (error %v), want nothing", dir, entries, err)
	}
}

// A release is a sealed folder, and what a gateway would keep for it.
type release struct {
	Dir      string `json:"-"`
	Manifest weights.Manifest
	Key      weights.Key
}

func (r *release) options(version int) weights.SealOptions {
	return weights.SealOptions{Register: func(_ context.Context, m weights.Manifest, key weights.Key) (string, int, error) {
		r.Manifest, r.Key = m, key
		return "tiny", version, nil
	}}
}

func seal(t testing.TB, source string, version int) release {
	t.Helper()
	r := release{Dir: filepath.Join(testenv.MemoryDir(t), "sealed")}
	must(t, weights.Seal(t.Context(), source, r.Dir, r.options(version)))
	return r
}

func (r release) openTo(t testing.TB, target string) error {
	return weights.Open(t.Context(), r.Dir, target, r.Manifest, r.Key, weights.OpenOptions{})
}

func (r release) open(t testing.TB) string {
	t.Helper()
	target := filepath.Join(testenv.MemoryDir(t), "model")
	must(t, r.openTo(t, target))
	return target
}

// eachTarget runs a test on a target that is absent and on one that is empty.
// All that the test may leave behind is within parent.
func eachTarget(t *testing.T, test func(t *testing.T, parent, target string)) {
	t.Run("absent", func(t *testing.T) {
		parent := testenv.MemoryDir(t)
		test(t, parent, filepath.Join(parent, "model"))
	})
	t.Run("empty", func(t *testing.T) {
		dir := testenv.MemoryDir(t)
		test(t, dir, dir)
	})
}
