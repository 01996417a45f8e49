package stage

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Remove deletes the named files of a folder, the subfolders that this empties,
// and what a killed run left.
func Remove(target string, names []string) error {
	target, err := absolute(target)
	if err != nil {
		return err
	}
	if err := remove(target, names); err != nil {
		return fmt.Errorf("%s: %w", target, err)
	}
	return nil
}

func remove(target string, names []string) error {
	besideErr := clearBeside(target)
	held, err := lockFolder(target)
	if errors.Is(err, fs.ErrNotExist) {
		return besideErr
	} else if err != nil {
		return err
	}
	defer held.release()
	withinErr := clearWithin(target)
	// A journal lets the next run finish a removal that is killed. A full
	// filesystem has no room for one, and the files must go all the same.
	if work := filepath.Join(target, Partial); os.Mkdir(work, 0o700) == nil && writeJournal(work, names) == nil {
		return errors.Join(besideErr, clearWithin(target))
	}
	return errors.Join(besideErr, withinErr, removeFiles(target, names), clearWithin(target))
}

// beside returns the work folder of a target that does not exist.
func beside(target string) string {
	name := filepath.Base(target)
	if len(name) > 200 {
		name = fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	}
	return filepath.Join(filepath.Dir(target), "."+name+Partial)
}

func clearBeside(target string) error {
	work := beside(target)
	held, err := lockFolder(work)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer held.release()
	return os.RemoveAll(work)
}

// clearWithin removes the work folder of a target that the caller holds. The
// files in its journal go too, unless all of them had been moved in.
func clearWithin(target string) error {
	work := filepath.Join(target, Partial)
	if _, err := os.Lstat(work); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	journal := filepath.Join(work, journalName)
	if data, err := os.ReadFile(journal); err == nil {
		if left, err := os.ReadDir(filepath.Join(work, treeName)); err != nil || len(left) > 0 {
			if err := removeFiles(target, strings.Split(string(data), "\x00")); err != nil {
				return err
			}
		}
		// The journal goes before the tree, which says how to read it.
		if err := os.Remove(journal); err != nil {
			return err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(work)
}

// writeJournal records the files that are about to come or go.
func writeJournal(work string, names []string) error {
	path := filepath.Join(work, journalName)
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(strings.Join(names, "\x00"))
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return syncFolder(work)
}

// removeFiles goes on after a failure, so that as little as possible is left.
func removeFiles(target string, names []string) error {
	dir, err := os.Open(target)
	if err != nil {
		return err
	}
	defer dir.Close()
	var failures []error
	for _, name := range names {
		if !fs.ValidPath(name) {
			continue
		}
		if err := removeAt(int(dir.Fd()), name); err != nil {
			failures = append(failures, fmt.Errorf("removing %s: %w", name, err))
		}
	}
	return errors.Join(failures...)
}

// removeAt deletes a file below dir without following a link, and the folders
// that this empties. A folder where the file was, or the reverse, is left.
func removeAt(dir int, name string) error {
	first, rest, nested := strings.Cut(name, "/")
	var st unix.Stat_t
	if err := unix.Fstatat(dir, first, &st, unix.AT_SYMLINK_NOFOLLOW); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if isFolder := st.Mode&unix.S_IFMT == unix.S_IFDIR; isFolder != nested {
		return nil
	}
	if !nested {
		return unix.Unlinkat(dir, first, 0)
	}
	sub, err := unix.Openat(dir, first, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err := errors.Join(removeAt(sub, rest), unix.Close(sub)); err != nil {
		return err
	}
	// ErrExist also matches a folder that is not empty.
	if err := unix.Unlinkat(dir, first, unix.AT_REMOVEDIR); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
