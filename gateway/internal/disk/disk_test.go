package disk

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLockHoldsUntilClosed(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		lock, err := Lock(dir)
		check(t, err)
		if _, err := Lock(dir); !errors.Is(err, ErrLocked) {
			t.Fatalf("got %v, want ErrLocked", err)
		}
		check(t, lock.Close())
	}
}

func TestWriteReplacesWholeOrLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	path, folder := filepath.Join(dir, "file"), filepath.Join(dir, "folder")
	check(t, Write(path, []byte("the first"), 0o644))
	check(t, Write(path, []byte("second"), 0o640))
	data, err := os.ReadFile(path)
	check(t, err)
	info, err := os.Stat(path)
	check(t, err)
	if string(data) != "second" || info.Mode() != 0o640 {
		t.Errorf("got %q with mode %s", data, info.Mode())
	}

	check(t, os.Mkdir(folder, 0o700))
	if Write(folder, data, 0o600) == nil {
		t.Error("a folder was replaced")
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) != 2 {
		t.Errorf("the folder holds %v, error %v", entries, err)
	}
}
