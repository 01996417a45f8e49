package weights_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/attestgate/attestgate/gateway/weights"
)

func TestVerifyNamesDrift(t *testing.T) {
	source := model().write(t)
	r := seal(t, source, 1)
	write := func(content string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(content), 0o644) }
	}
	replace := func(with func(string) error) func(string) error {
		return func(path string) error { return errors.Join(os.Remove(path), with(path)) }
	}
	link := func(path string) error { return os.Symlink(filepath.Join(source, shard1), path) }
	for name, c := range map[string]struct {
		file   string
		change weights.Change
		edit   func(path string) error
	}{
		"last byte":       {shard2, weights.Changed, write(model()[shard2][:3*segment+99] + "x")},
		"grown":           {"tokenizer/empty", weights.Changed, write("x")},
		"link to a copy":  {shard1, weights.Changed, replace(link)},
		"pipe":            {"tokenizer/empty", weights.Changed, replace(func(path string) error { return syscall.Mkfifo(path, 0o600) })},
		"folder":          {shard1, weights.Changed, replace(func(path string) error { return os.Mkdir(path, 0o700) })},
		"missing":         {shard1, weights.Removed, os.Remove},
		"all missing":     {"config.json", weights.Removed, func(path string) error { return os.RemoveAll(filepath.Dir(path)) }},
		"added":           {"tokenizer/adapter.bin", weights.Added, write("x")},
		"added as a link": {".cache", weights.Added, link},
	} {
		t.Run(name, func(t *testing.T) {
			dir := r.open(t)
			must(t, c.edit(filepath.Join(dir, c.file)))
			err := weights.Verify(t.Context(), dir, r.Manifest, 0)
			if drift, ok := errors.AsType[*weights.DriftError](err); !ok || *drift != (weights.DriftError{Name: c.file, Change: c.change}) {
				t.Fatalf("Verify = %v, want %s %s", err, c.file, c.change)
			}
			wantError(t, err, c.file)
		})
	}
}

func TestVerifyFailureIsNotDrift(t *testing.T) {
	r := seal(t, model().write(t), 1)
	dir, loop := r.open(t), filepath.Join(t.TempDir(), "loop")
	must(t, os.Symlink(loop, loop))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for want, err := range map[string]error{
		"too many levels": weights.Verify(t.Context(), loop, r.Manifest, 0),
		"canceled":        weights.Verify(cancelled, dir, r.Manifest, 0),
		"negative":        weights.Verify(t.Context(), dir, r.Manifest, -1),
		"path is empty":   weights.Verify(t.Context(), "", r.Manifest, 0),
		"leaves":          weights.Verify(t.Context(), dir, manifestOf("../a"), 0),
	} {
		if wantError(t, err, want); errors.As(err, new(*weights.DriftError)) {
			t.Errorf("%v counts as drift", err)
		}
	}
}

func TestVerifyKeepsToItsRate(t *testing.T) {
	r := seal(t, tree{"a": noise(1, 300_000), "b": noise(2, 200_000)}.write(t), 1)
	dir := r.open(t)
	// The first second's bytes are free.
	for rate, want := range map[int64]time.Duration{0: 0, 10_000: 49 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			must(t, weights.Verify(t.Context(), dir, r.Manifest, rate))
			if got := time.Since(start).Round(time.Second); got != want {
				t.Errorf("at %d bytes a second it took %v of virtual time, want %v", rate, got, want)
			}
		})
	}
}

func TestRemoveDeletesOnlyTheModel(t *testing.T) {
	r := seal(t, model().write(t), 1)
	dir := r.open(t)
	must(t, weights.Remove(dir, r.Manifest))
	wantEmpty(t, dir)
	must(t, weights.Remove(dir, r.Manifest))
	must(t, weights.Remove(dir+"/absent", r.Manifest))

	must(t, r.openTo(t, dir))
	mine := tree{"notes": "mine", "tokenizer/notes": "mine"}
	tree{shard1: "drifted"}.writeTo(t, mine.writeTo(t, dir))
	wantError(t, weights.Remove(dir+"/tokenizer", manifestOf("../notes")), "leaves")
	must(t, weights.Remove(dir, r.Manifest))
	wantTree(t, dir, mine)
}

func TestRemoveFollowsNoLink(t *testing.T) {
	r := seal(t, model().write(t), 1)
	dir, outside := r.open(t), model().write(t)
	for _, name := range []string{"tokenizer", shard1} {
		must(t, os.RemoveAll(filepath.Join(dir, name)))
		must(t, os.Symlink(filepath.Join(outside, name), filepath.Join(dir, name)))
	}
	must(t, weights.Remove(dir, r.Manifest))
	wantTree(t, outside, model())
	must(t, os.Remove(dir+"/tokenizer"))
	wantEmpty(t, dir)
}
