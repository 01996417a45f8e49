package stage

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

var names = []string{"a", "last", "sub/b"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEntries(t *testing.T, dir string, want ...string) {
	t.Helper()
	var got []string
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		got = append(got, path)
		return err
	}))
	if !slices.Equal(got[1:], want) {
		t.Fatalf("the folder holds %q, want %q", got[1:], want)
	}
}

// filled has written its files, of which at most unnamed have no name.
func filled(t *testing.T, target string, unnamed uint64) *Folder {
	t.Helper()
	f, err := Begin(target, 0o750)
	must(t, err)
	f.spare = unnamed
	for _, name := range names {
		must(t, f.Write(name, func(w io.Writer) error {
			_, err := io.WriteString(w, name)
			return err
		}))
	}
	return f
}

func TestNamedFilesServeWhereUnnamedCannot(t *testing.T) {
	for _, sub := range []string{"", "absent"} {
		parent := t.TempDir()
		target := filepath.Join(parent, sub)
		must(t, filled(t, target, 1).Close())
		wantEntries(t, parent)

		filled(t, target, 0).lock.release() // as a kill would
		f := filled(t, target, 1)
		must(t, errors.Join(f.Publish("last"), f.Close()))
		wantEntries(t, target, "a", "last", "sub", "sub/b")
		if got, err := os.ReadFile(target + "/sub/b"); string(got) != "sub/b" {
			t.Errorf("sub/b holds %q (error %v)", got, err)
		}
	}
}

func TestMoveCutShortIsUndone(t *testing.T) {
	entries := []string{"a", "last", "sub"}
	for unmoved := range len(entries) + 1 {
		// Publish, then put entries back: that is what a kill between renames leaves.
		target := t.TempDir()
		f := filled(t, target, 9)
		must(t, f.Publish("last"))
		for _, name := range entries[:unmoved] {
			must(t, os.Rename(filepath.Join(target, name), filepath.Join(f.work, treeName, name)))
		}
		f.lock.release()
		must(t, os.WriteFile(target+"/mine", nil, 0o600))

		if _, err := Begin(target, 0o750); !errors.Is(err, ErrNotEmpty) {
			t.Fatalf("Begin = %v, want ErrNotEmpty", err)
		}
		if unmoved == 0 {
			wantEntries(t, target, "a", "last", "mine", "sub", "sub/b")
		} else {
			wantEntries(t, target, "mine")
		}
	}
}

func TestRemovalCutShortIsFinished(t *testing.T) {
	target := t.TempDir()
	f := filled(t, target, 9)
	must(t, errors.Join(f.Publish("last"), f.Close()))
	must(t, errors.Join(os.Mkdir(f.work, 0o700), writeJournal(f.work, names), os.Remove(target+"/a")))
	f, err := Begin(target, 0o750)
	must(t, err)
	wantEntries(t, target)
	must(t, f.Close())
}

func TestPublishOverwritesNothing(t *testing.T) {
	for _, sub := range []string{"", "absent"} {
		target := filepath.Join(t.TempDir(), sub)
		f := filled(t, target, 9)
		must(t, errors.Join(os.MkdirAll(target, 0o700), os.WriteFile(target+"/a", nil, 0o600)))
		if err := f.Publish("last"); err == nil {
			t.Error("published over a file that appeared meanwhile")
		}
		must(t, f.Close())
		wantEntries(t, target, "a")
	}
}
