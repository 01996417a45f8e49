package weights_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway/weights"
	"github.com/attestgate/attestgate/integration/testenv"
)

func TestSealAppearsAfterRegister(t *testing.T) {
	source := model().write(t)
	eachTarget(t, func(t *testing.T, parent, out string) {
		r := release{Dir: out}
		o := r.options(7)
		register := o.Register
		o.Register = func(ctx context.Context, m weights.Manifest, key weights.Key) (string, int, error) {
			for name := range readTree(t, parent) {
				if !strings.Contains(name, ".attestgate-partial/") || strings.HasSuffix(name, "sealed.json") {
					t.Errorf("%s exists before the key is registered", name)
				}
			}
			return register(ctx, m, key)
		}
		var done, total int64
		o.Progress = func(d, n int64) { done, total = d, n }
		must(t, weights.Seal(t.Context(), source, out, o))
		if done != total || total < 6*segment {
			t.Errorf("progress ended at %d of %d", done, total)
		}
		if got := readTree(t, parent); len(got) != len(model())+1 {
			t.Errorf("sealing left %d files, want the model's and the index", len(got))
		}
		if index := read(t, out, "sealed.json"); !strings.Contains(index, `"name":"tiny","version":7,"digest":"`+r.Manifest.Digest()) {
			t.Errorf("the index is %s", index)
		}
		wantTree(t, r.open(t), model())
	})
}

func TestSealFollowsCacheSnapshot(t *testing.T) {
	repo := tree{
		"blobs/1": "{}\n", "blobs/2": "weights", "elsewhere/vocab": "words",
		"snapshots/abc/.git/HEAD": "", "snapshots/abc/sub/.cache/lock": "", "snapshots/abc/.gitattributes": "kept",
	}.write(t)
	snapshot := filepath.Join(repo, "snapshots/abc")
	for name, to := range map[string]string{"config.json": "blobs/1", "model.safetensors": "blobs/2", "tokenizer": "elsewhere"} {
		must(t, os.Symlink("../../"+to, filepath.Join(snapshot, name)))
	}
	want := tree{"config.json": "{}\n", "model.safetensors": "weights", "tokenizer/vocab": "words", ".gitattributes": "kept"}
	r := seal(t, snapshot, 1)
	wantTree(t, r.open(t), want)
	if seal(t, want.write(t), 2).Manifest.Digest() != r.Manifest.Digest() {
		t.Error("the same files in a plain folder have another digest")
	}
	wantError(t, weights.Seal(t.Context(), repo, t.TempDir(), r.options(3)), "under its snapshots")
}

func TestSealOneGGUF(t *testing.T) {
	want := tree{"tiny.gguf": "GGUF" + noise(1, 20*segment)}
	wantTree(t, seal(t, filepath.Join(want.write(t), "tiny.gguf"), 1).open(t), want)
}

func TestSealRefusesBadSource(t *testing.T) {
	pointer := "version https://git-lfs.github.com/spec/v1\noid sha256:" + strings.Repeat("0", 64) + "\nsize 9\n"
	for _, c := range []struct {
		want, source string
		files        tree
		edit         func(dir string) error
	}{
		{want: shard1 + " is a Git LFS pointer", files: tree{shard1: pointer}},
		{want: "a.gguf is a Git LFS pointer", files: tree{"a.gguf": pointer}, source: "a.gguf"},
		{want: shard2 + `", which is missing`, edit: func(dir string) error { return os.Remove(dir + "/" + shard2) }},
		{want: `"unet/a.safetensors", which is missing`, files: tree{"unet/m.safetensors.index.json": `{"weight_map":{"a":"a.safetensors"}}`}},
		{want: "not an index of shards", files: tree{"model.safetensors.index.json": "{"}},
		{want: `"a-00002-of-00002.gguf" is missing`, files: tree{"a-00001-of-00002.gguf": "GGUF"}, source: "a-00001-of-00002.gguf"},
		{want: "gone is a dangling link", edit: func(dir string) error { return os.Symlink("nowhere", dir+"/gone") }},
		{want: "loop is a link to a folder that contains it", edit: func(dir string) error { return os.Symlink("..", dir+"/tokenizer/loop") }},
		{want: "pipe is neither", edit: func(dir string) error { return syscall.Mkfifo(dir+"/pipe", 0o600) }},
		{want: "control character", files: tree{"a\nb": ""}},
		{want: "config.json is not a GGUF file", source: "config.json"},
		{want: "no such file", source: "absent"},
		{want: "holds no files", files: tree{"bare/.git/HEAD": ""}, source: "bare"},
	} {
		t.Run(c.want, func(t *testing.T) {
			dir, out := c.files.writeTo(t, model().write(t)), testenv.MemoryDir(t)
			if c.edit != nil {
				must(t, c.edit(dir))
			}
			var r release
			wantError(t, weights.Seal(t.Context(), filepath.Join(dir, c.source), out+"/sealed", r.options(1)), c.want)
			if wantEmpty(t, out); r.Manifest.Files != nil {
				t.Error("the model was registered")
			}
		})
	}
}

func TestSealRefusesBadOutput(t *testing.T) {
	source, taken := model().write(t), tree{"notes": "mine"}.write(t)
	var r release
	for out, want := range map[string]string{
		taken: "not empty", taken + "/notes": "is a file", source + "/tokenizer/sealed": "inside the source", "": "path is empty",
	} {
		wantError(t, weights.Seal(t.Context(), source, out, r.options(1)), want)
	}
	wantError(t, weights.Seal(t.Context(), source, t.TempDir(), weights.SealOptions{}), "Register")
	wantTree(t, taken, tree{"notes": "mine"})
	wantTree(t, source, model())
}

func TestSealNoticesChangingSource(t *testing.T) {
	for name, change := range map[string]func(path string) error{
		"shrunk":  func(path string) error { return os.Truncate(path, 10) },
		"grown":   func(path string) error { return os.Truncate(path, 9*segment) },
		"sibling": func(path string) error { return os.WriteFile(path+".new", nil, 0o644) },
		"rewritten": func(path string) error {
			return errors.Join(os.WriteFile(path, []byte(noise(9, 4*segment)), 0o644), os.Chtimes(path, time.Time{}, time.Unix(1, 0)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			source, out := tree{"weights": noise(1, 4*segment)}.write(t), testenv.MemoryDir(t)
			var r release
			var changed bool
			o := r.options(1)
			o.Progress = func(done, _ int64) {
				if done > 0 && !changed {
					changed = true
					if err := change(source + "/weights"); err != nil {
						t.Error(err)
					}
				}
			}
			wantError(t, weights.Seal(t.Context(), source, out, o), source+"/weights", "changed while")
			if wantEmpty(t, out); r.Manifest.Files != nil {
				t.Error("the model was registered")
			}
		})
	}
}

func TestFailedRegisterLeavesNothing(t *testing.T) {
	source, down := model().write(t), errors.New("the gateway is down")
	eachTarget(t, func(t *testing.T, parent, out string) {
		for want, answer := range map[string]error{down.Error(): down, "version 0": nil} {
			register := func(context.Context, weights.Manifest, weights.Key) (string, int, error) { return "tiny", 0, answer }
			err := weights.Seal(t.Context(), source, out, weights.SealOptions{Register: register})
			if wantError(t, err, want); answer != nil && !errors.Is(err, answer) {
				t.Errorf("%v does not wrap Register's error", err)
			}
			wantEmpty(t, parent)
		}
	})
}
