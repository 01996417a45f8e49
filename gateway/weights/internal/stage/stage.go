// Package stage fills a folder whole or not at all.
//
// Files are written without names where the system allows it, so that they
// vanish with a killed process. They are then gathered in a hidden work folder.
// An absent target is made from it by one rename. An existing one may be a mount
// point, or mounted elsewhere, so it is kept: the files move in one by one, under
// a journal that lets the next run undo a move that was cut short.
//
// # Trust
//
// Callers pass only names that stay within the folder. Whoever can write the
// target or its parent can change what ends up there.
package stage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// Partial ends the name of every work folder.
	Partial = ".attestgate-partial"
	// LostAndFound is on a new filesystem, which still counts as empty.
	LostAndFound = "lost+found"

	treeName    = "tree"
	journalName = "journal"
)

// ErrNotEmpty means that the target already holds something.
var ErrNotEmpty = errors.New("it is not empty")

// A Folder is a target being filled. Write is safe for concurrent use.
type Folder struct {
	target, work string
	inPlace      bool
	mode         fs.FileMode
	lock         *lock

	mu      sync.Mutex
	names   []string
	unnamed []unnamedFile
	// spare is how many more files may be held open for want of a name.
	spare uint64
}

type unnamedFile struct {
	name string
	file *os.File
}

// Nearest returns the target if it exists, or else its closest parent that does.
func Nearest(target string) (string, error) {
	dir, err := absolute(target)
	if err != nil {
		return "", err
	}
	for ; ; dir = filepath.Dir(dir) {
		info, err := os.Stat(dir)
		switch {
		case err == nil && info.IsDir():
			return dir, nil
		case err == nil:
			return "", fmt.Errorf("%s is a file, not a folder", dir)
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR):
			return "", err
		}
		if to, err := os.Readlink(dir); err == nil {
			return "", fmt.Errorf("%s is a dangling link: %s does not exist", dir, to)
		}
	}
}

func absolute(target string) (string, error) {
	if target == "" {
		return "", errors.New("the folder's path is empty")
	}
	return filepath.Abs(target)
}

// Begin clears what a killed run left, and holds the target until Close. The
// target must be absent or empty. New folders get mode, and files the same
// without the right to execute.
func Begin(target string, mode fs.FileMode) (*Folder, error) {
	target, err := absolute(target)
	if err != nil {
		return nil, err
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return nil, err
	}
	f := &Folder{target: target, mode: mode, spare: limit.Cur / 2}
	if err := f.hold(); err != nil {
		return nil, fmt.Errorf("%s: %w", target, err)
	}
	return f, nil
}

func (f *Folder) hold() (err error) {
	if err := clearBeside(f.target); err != nil {
		return err
	}
	f.lock, err = lockFolder(f.target)
	if errors.Is(err, fs.ErrNotExist) {
		f.work = beside(f.target)
		if err := os.MkdirAll(filepath.Dir(f.target), f.mode); err != nil {
			return err
		}
		if err := os.Mkdir(f.work, 0o700); errors.Is(err, fs.ErrExist) {
			return errBusy
		} else if err != nil {
			return err
		}
		f.lock, err = lockFolder(f.work)
		return err
	} else if err != nil {
		return err
	}
	f.work, f.inPlace = filepath.Join(f.target, Partial), true
	if err = clearWithin(f.target); err == nil {
		err = f.checkEmpty()
	}
	if err != nil {
		f.lock.release()
	}
	return err
}

func (f *Folder) checkEmpty() error {
	entries, err := os.ReadDir(f.target)
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != LostAndFound && e.Name() != Partial }) {
		return ErrNotEmpty
	}
	return err
}

// Write adds a file with the content that fill writes. After an error the
// folder must not be published.
func (f *Folder) Write(name string, fill func(io.Writer) error) error {
	file, named, err := f.create(name)
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	if named {
		err = errors.Join(err, file.Close())
	}
	return err
}

func (f *Folder) create(name string) (file *os.File, named bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.names = append(f.names, name)
	mode := f.mode &^ 0o111
	if f.spare > 0 {
		if file, err := createUnnamed(f.lock.dir.Name(), mode); err == nil {
			f.spare--
			f.unnamed = append(f.unnamed, unnamedFile{name, file})
			return file, false, nil
		}
	}
	path, err := f.place(name)
	if err != nil {
		return nil, false, err
	}
	file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	return file, true, err
}

// place returns the path of a file in the work folder, and makes its parents.
func (f *Folder) place(name string) (string, error) {
	path := filepath.Join(f.work, treeName, name)
	return path, os.MkdirAll(filepath.Dir(path), f.mode)
}

// Prepare gathers the files written so far in the work folder. Calling it is
// optional, and leaves less that can fail in Publish.
func (f *Folder) Prepare() error {
	for len(f.unnamed) > 0 {
		u := f.unnamed[0]
		path, err := f.place(u.name)
		if err != nil {
			return err
		}
		if err := link(u.file, path); err != nil {
			return err
		}
		f.unnamed = f.unnamed[1:]
		if err := u.file.Close(); err != nil {
			return err
		}
	}
	return filepath.WalkDir(f.work, func(path string, e fs.DirEntry, err error) error {
		if err != nil || !e.IsDir() {
			return err
		}
		return syncFolder(path)
	})
}

// Publish puts the files in the target. If they cannot all appear at once, the
// one named last appears last.
func (f *Folder) Publish(last string) error {
	if err := f.Prepare(); err != nil {
		return err
	}
	tree := filepath.Join(f.work, treeName)
	if !f.inPlace {
		if err := os.Rename(tree, f.target); err != nil {
			return err
		}
		return syncFolder(filepath.Dir(f.target))
	}
	if err := f.checkEmpty(); err != nil {
		return fmt.Errorf("%s: %w", f.target, err)
	}
	entries, err := os.ReadDir(tree)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return e.Name() == last }); i >= 0 {
		entries[i], entries[len(entries)-1] = entries[len(entries)-1], entries[i]
	}
	if err := writeJournal(f.work, f.names); err != nil {
		return err
	}
	for _, e := range entries {
		if err := os.Rename(filepath.Join(tree, e.Name()), filepath.Join(f.target, e.Name())); err != nil {
			return err
		}
	}
	return syncFolder(f.target)
}

// Close discards whatever was not published, and lets go of the target.
func (f *Folder) Close() error {
	defer f.lock.release()
	for _, u := range f.unnamed {
		u.file.Close()
	}
	if f.inPlace {
		return clearWithin(f.target)
	}
	return os.RemoveAll(f.work)
}

func syncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	// Some network filesystems cannot sync a folder.
	if err := dir.Sync(); !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
