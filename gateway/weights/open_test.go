package weights_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/attestgate/attestgate/gateway/internal/disk"
	"github.com/attestgate/attestgate/gateway/weights"
	"github.com/attestgate/attestgate/integration/testenv"
)

func serve(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

func TestOpenShowsNothingUntilAllIsChecked(t *testing.T) {
	r := seal(t, model().write(t), 1)
	eachTarget(t, func(t *testing.T, parent, target string) {
		var last, total int64
		progress := func(done, n int64) {
			if seen := readTree(t, parent); len(seen) > 0 || done < last {
				t.Errorf("at %d bytes, after %d, %d files have names", done, last, len(seen))
			}
			if last, total = done, n; done == 0 {
				wantError(t, r.openTo(t, target), "another process")
			}
		}
		must(t, weights.Open(t.Context(), r.Dir, target, r.Manifest, r.Key, weights.OpenOptions{Progress: progress}))
		if wantTree(t, target, model()); last != total || total < 6*segment {
			t.Errorf("progress ended at %d of %d", last, total)
		}
		if info, err := os.Stat(filepath.Join(target, shard1)); err != nil || info.Mode()&0o007 != 0 {
			t.Errorf("the plaintext is open to others: %v, %v", info, err)
		}
	})
}

// A mount point cannot be replaced, and may have a lost+found.
func TestOpenKeepsAnExistingFolder(t *testing.T) {
	r, target := seal(t, model().write(t), 1), testenv.MemoryDir(t)
	must(t, os.Mkdir(target+"/lost+found", 0o700))
	before, err := os.Stat(target)
	must(t, err)
	must(t, r.openTo(t, target))
	if after, err := os.Stat(target); err != nil || !os.SameFile(before, after) {
		t.Errorf("the folder was replaced (error %v)", err)
	}
	must(t, weights.Verify(t.Context(), target, r.Manifest, 0))
}

func TestOpenAgain(t *testing.T) {
	r := seal(t, model().write(t), 1)
	target := r.open(t)
	must(t, os.RemoveAll(r.Dir))
	must(t, r.openTo(t, target))

	changed := model()
	changed["config.json"] = "[]\n"
	err := r.openTo(t, changed.writeTo(t, target))
	if wantError(t, err, "not empty", "config.json"); errors.As(err, new(*weights.DriftError)) {
		t.Error("a refused target counts as drift")
	}
	wantTree(t, target, changed)
}

func TestOpenRefusesDamage(t *testing.T) {
	source := model().write(t)
	older, r := seal(t, source, 1), seal(t, source, 2)
	intact, name := readTree(t, r.Dir), shard1+".sealed"
	good := intact[name]
	flip := func(i int) string { return good[:i] + string([]byte{^good[i]}) + good[i+1:] }
	for _, c := range []struct{ name, content, want string }{
		{"truncated", good[:len(good)-1], "truncated"},
		{"truncated at a segment", good[:2*segment], "truncated"},
		{"emptied", "", "truncated"},
		{"added to", good + "x", "added to"},
		{"reordered", good[:segment] + good[2*segment:3*segment] + good[segment:2*segment] + good[3*segment:], "reordered"},
		{"swapped", intact[shard2+".sealed"], "swapped"},
		{"older", read(t, older.Dir, name), "another version"},
		{"altered header", flip(0), "altered"},
		{"altered salt", flip(5), "altered"},
		{"altered end", flip(len(good) - 1), "altered"},
	} {
		t.Run(c.name, func(t *testing.T) {
			tree{name: c.content}.writeTo(t, r.Dir)
			url := serve(t, http.FileServer(http.Dir(r.Dir)))
			eachTarget(t, func(t *testing.T, parent, target string) {
				for _, from := range []string{r.Dir, url} {
					wantError(t, weights.Open(t.Context(), from, target, r.Manifest, r.Key, weights.OpenOptions{}), shard1, c.want)
					wantEmpty(t, parent)
				}
			})
		})
	}

	target := testenv.MemoryDir(t)
	must(t, os.Remove(filepath.Join(r.Dir, name)))
	wantError(t, r.openTo(t, target), shard1, "no such file")
	must(t, syscall.Mkfifo(filepath.Join(r.Dir, name), 0o600))
	wantError(t, r.openTo(t, target), shard1, "not a regular file")
	wantEmpty(t, target)
}

func TestOpenChecksTheIndex(t *testing.T) {
	files := model()
	first := seal(t, files.write(t), 1)
	files["config.json"] = "[]\n"
	second, third := seal(t, files.write(t), 2), seal(t, files.write(t), 3)
	target, index := testenv.MemoryDir(t), read(t, third.Dir, "sealed.json")
	for dir, want := range map[string]string{
		first.Dir:  `version 1 of "tiny", with digest "` + first.Manifest.Digest(),
		second.Dir: `version 2 of "tiny", which has the same files`,

		files.write(t):                                                        "not a finished sealed folder",
		tree{"sealed.json": "<html>"}.write(t):                                "not the index",
		tree{"sealed.json": `{"format":2}`}.write(t):                          "format 2",
		tree{"sealed.json": strings.Repeat(" ", 5000)}.write(t):               "longer than 4096",
		tree{"sealed.json": index}.writeTo(t, seal(t, files.write(t), 4).Dir): "does not decrypt",
	} {
		third.Dir = dir
		wantError(t, third.openTo(t, target), want)
		wantEmpty(t, target)
	}
}

func TestOpenHoldsFilesToTheManifest(t *testing.T) {
	sealed := seal(t, model().write(t), 1)
	index := read(t, sealed.Dir, "sealed.json")
	for want, edit := range map[string]func(*weights.File){
		"config.json.sealed: it decrypts to": func(f *weights.File) { f.SHA256 = strings.Repeat("0", 64) },
		`"../config.json": its path leaves`:  func(f *weights.File) { f.Name = "../config.json" },
		"not enough space":                   func(f *weights.File) { f.Size = 1 << 45 },
	} {
		r, parent := sealed, testenv.MemoryDir(t)
		r.Manifest.Files = slices.Clone(r.Manifest.Files)
		edit(&r.Manifest.Files[0])
		tree{"sealed.json": strings.Replace(index, sealed.Manifest.Digest(), r.Manifest.Digest(), 1)}.writeTo(t, r.Dir)
		wantError(t, r.openTo(t, parent+"/model"), want)
		wantEmpty(t, parent)
	}
}

func TestOpenRefusesDisk(t *testing.T) {
	r, parent := seal(t, model().write(t), 1), t.TempDir()
	if disk.InMemory(parent) {
		var err error
		parent, err = os.MkdirTemp("/var/tmp", "weights") //nolint:usetesting // The test's own folder is in memory here.
		must(t, err)
		t.Cleanup(func() { must(t, os.RemoveAll(parent)) })
	}
	target := parent + "/deep/model"
	if err := r.openTo(t, target); !errors.Is(err, weights.ErrNotInMemory) {
		t.Fatalf("Open = %v, want ErrNotInMemory", err)
	}
	wantEmpty(t, parent)
	must(t, weights.Open(t.Context(), r.Dir, target, r.Manifest, r.Key, weights.OpenOptions{AllowDisk: true}))
	wantTree(t, target, model())
}

func TestCancelledOpenLeavesNothing(t *testing.T) {
	r := seal(t, tree{"weights": noise(1, 20*segment)}.write(t), 1)
	eachTarget(t, func(t *testing.T, parent, target string) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		progress := func(done, _ int64) {
			if done > 2*segment {
				cancel()
			}
		}
		if err := weights.Open(ctx, r.Dir, target, r.Manifest, r.Key, weights.OpenOptions{Progress: progress}); !errors.Is(err, context.Canceled) {
			t.Fatalf("Open = %v, want it cancelled", err)
		}
		wantEmpty(t, parent)
	})
}

// A cutWriter drops the connection after some bytes.
type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(b []byte) (int, error) {
	n, err := w.ResponseWriter.Write(b[:min(len(b), w.left)])
	if w.left -= n; w.left == 0 {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func TestOpenFromFlakyGuardedStore(t *testing.T) {
	r := seal(t, model().write(t), 1)
	files := http.StripPrefix("/models", http.FileServer(http.Dir(r.Dir)))
	var resumed atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Proof") != req.URL.Path || req.URL.RawQuery != "sig=secret" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		if req.Header.Get("Range") != "" {
			resumed.Add(1)
		}
		files.ServeHTTP(&cutWriter{w, 100_000}, req)
	}))
	defer server.Close()
	from, target, o := server.URL+"/models/?sig=secret", testenv.MemoryDir(t), weights.OpenOptions{Client: server.Client()}

	err := weights.Open(t.Context(), from, target, r.Manifest, r.Key, o)
	if wantError(t, err, "sealed.json", "403 Forbidden"); strings.Contains(err.Error(), "secret") {
		t.Errorf("the error shows the query: %v", err)
	}
	o.Authorize = func(req *http.Request) error {
		req.Header.Set("Proof", req.URL.Path)
		return nil
	}
	must(t, weights.Open(t.Context(), from, target, r.Manifest, r.Key, o))
	if wantTree(t, target, model()); resumed.Load() < 6 {
		t.Errorf("downloads resumed %d times, want three for each shard", resumed.Load())
	}
}
