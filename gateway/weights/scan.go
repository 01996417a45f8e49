package weights

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/attestgate/attestgate/gateway/weights/internal/fetch"
	"github.com/attestgate/attestgate/gateway/weights/internal/stage"
)

// maxEntries bounds a walk through links that multiply folders.
const maxEntries = 10 * maxFiles

// A plainFile is a file of a model, as it was when it was found. Two are equal
// only if the file has not been written or replaced in between.
type plainFile struct {
	name, path        string
	size              int64
	id                fileID
	modified, changed unix.Timespec
}

type fileID struct{ device, inode uint64 }

func (f plainFile) open() (*os.File, error) {
	file, _, err := fetch.OpenRegular(f.path)
	return file, err
}

// A listing is the files of a plaintext model, sorted by name.
type listing struct {
	files []plainFile
	// folders is empty if the model is one file.
	folders map[fileID]bool
	entries int
}

// scan lists a model's folder, or its one file. It follows links, as a snapshot
// in Hugging Face's cache is made of them.
func scan(ctx context.Context, source string) (*listing, error) {
	if source == "" {
		return nil, errors.New("the model's path is empty")
	}
	l := &listing{folders: map[fileID]bool{}}
	if err := l.add(ctx, source, "", nil); err != nil {
		return nil, err
	}
	if len(l.files) == 0 {
		return nil, fmt.Errorf("%s holds no files", source)
	}
	slices.SortFunc(l.files, func(a, b plainFile) int { return cmp.Compare(a.name, b.name) })
	return l, nil
}

func (l *listing) add(ctx context.Context, at, name string, parents []fileID) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if l.entries++; l.entries > maxEntries || len(l.files) > maxFiles {
		return fmt.Errorf("%s: the model has more than %d files, or %d files and folders", at, maxFiles, maxEntries)
	}
	var st unix.Stat_t
	if err := unix.Stat(at, &st); err != nil {
		if to, linkErr := os.Readlink(at); linkErr == nil && errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s is a dangling link: %s does not exist", at, to)
		}
		return fmt.Errorf("%s: %w", at, err)
	}
	id := fileID{uint64(st.Dev), st.Ino} //nolint:unconvert // Dev is narrower on some systems.
	switch kind := st.Mode & unix.S_IFMT; {
	case kind == unix.S_IFREG:
		l.files = append(l.files, plainFile{cmp.Or(name, filepath.Base(at)), at, st.Size, id, st.Mtim, st.Ctim})
		return nil
	case kind != unix.S_IFDIR:
		return fmt.Errorf("%s is neither a regular file nor a folder", at)
	case slices.Contains(parents, id):
		return fmt.Errorf("%s is a link to a folder that contains it", at)
	}
	l.folders[id] = true
	entries, err := os.ReadDir(at)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.Name() == ".git" || e.Name() == ".cache" || name == "" && e.Name() == stage.LostAndFound {
			continue
		}
		if err := l.add(ctx, filepath.Join(at, e.Name()), path.Join(name, e.Name()), append(parents, id)); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing) find(name string) (plainFile, bool) {
	i, ok := slices.BinarySearchFunc(l.files, name, func(f plainFile, name string) int { return cmp.Compare(f.name, name) })
	if !ok {
		return plainFile{}, false
	}
	return l.files[i], true
}

// contains reports whether the walk went through a folder.
func (l *listing) contains(dir string) bool {
	var st unix.Stat_t
	return unix.Stat(dir, &st) == nil && l.folders[fileID{uint64(st.Dev), st.Ino}] //nolint:unconvert // Dev is narrower on some systems.
}

// checkUnchanged scans the source again, and names a file that is not as it was.
func (l *listing) checkUnchanged(ctx context.Context, source string) error {
	now, err := scan(ctx, source)
	if err != nil {
		return fmt.Errorf("listing the source again: %w", err)
	}
	for _, f := range slices.Concat(l.files, now.files) {
		before, _ := l.find(f.name)
		if after, _ := now.find(f.name); before != after {
			return fmt.Errorf("%s: %w", f.path, errSourceChanged)
		}
	}
	return nil
}

var errSourceChanged = errors.New("it changed while the model was being read")
