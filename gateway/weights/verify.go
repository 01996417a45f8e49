package weights

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/time/rate"

	"github.com/attestgate/attestgate/gateway/weights/internal/fetch"
	"github.com/attestgate/attestgate/gateway/weights/internal/stage"
)

// A Change says how a file, tensor or value differs.
type Change string

// [Verify] reports the first three, and [Diff] all of them.
const (
	Added        Change = "added"
	Removed      Change = "removed"
	Changed      Change = "changed"
	TypeChanged  Change = "type_changed"
	ShapeChanged Change = "shape_changed"
)

// A DriftError proves that a folder does not hold the files of its manifest.
type DriftError struct {
	// Name is the file's path within the folder.
	Name   string
	Change Change
}

func (e *DriftError) Error() string {
	switch e.Change {
	case Added:
		return fmt.Sprintf("file %q was added: it is not in the manifest", e.Name)
	case Removed:
		return fmt.Sprintf("file %q is missing", e.Name)
	default:
		return fmt.Sprintf("file %q has changed: it does not match the manifest", e.Name)
	}
}

// Verify hashes an opened folder once, reading at most bytesPerSecond, or at
// full speed for 0. A *[DriftError] names a file that was changed, removed or
// added. Any other error means that the folder could not be read, and proves
// nothing. A file that cannot be read does not hide a change to another.
func Verify(ctx context.Context, dir string, m Manifest, bytesPerSecond int64) error {
	if bytesPerSecond < 0 {
		return fmt.Errorf("the rate of %d bytes a second is negative", bytesPerSecond)
	}
	if dir == "" {
		return errors.New("the folder's path is empty")
	}
	if err := m.Check(); err != nil {
		return err
	}
	return verify(ctx, dir, m, bytesPerSecond, nil)
}

func verify(ctx context.Context, dir string, m Manifest, bytesPerSecond int64, progress func(done, total int64)) error {
	unlisted := checkNames(dir, m)
	if isDrift(unlisted) {
		return unlisted
	}
	atOnce, limiter := streams(), (*rate.Limiter)(nil)
	if bytesPerSecond > 0 {
		atOnce, limiter = 1, rate.NewLimiter(rate.Limit(bytesPerSecond), int(min(bytesPerSecond, chunkBytes)))
	}
	files, p := m.largestFirst(), newPump(m.size(), progress)
	unread := make([]error, len(files))
	err := each(ctx, len(files), atOnce, func(ctx context.Context, i int) error {
		err := verifyFile(ctx, p, limiter, dir, files[i])
		if isDrift(err) {
			return err
		}
		unread[i] = err
		return nil
	})
	return cmp.Or(err, unlisted, cmp.Or(unread...))
}

func isDrift(err error) bool {
	_, ok := errors.AsType[*DriftError](err)
	return ok
}

// checkNames finds the changes that show without reading a file.
func checkNames(dir string, m Manifest) error {
	unseen := make(map[string]File, len(m.Files))
	for _, f := range m.Files {
		unseen[f.Name] = f
	}
	var unread error
	var walk func(name string) error
	walk = func(name string) error {
		entries, err := os.ReadDir(filepath.Join(dir, name))
		// Only root may read lost+found.
		expected := errors.Is(err, fs.ErrNotExist) || name == stage.LostAndFound && errors.Is(err, fs.ErrPermission)
		if !expected {
			unread = cmp.Or(unread, err)
		}
		for _, e := range entries {
			name := filepath.Join(name, e.Name())
			f, listed := unseen[name]
			delete(unseen, name)
			switch {
			case !listed && e.IsDir():
				if err := walk(name); err != nil {
					return err
				}
			case !listed:
				return &DriftError{name, Added}
			case !e.Type().IsRegular():
				return &DriftError{name, Changed}
			default:
				if info, err := e.Info(); err == nil && info.Size() != f.Size {
					return &DriftError{name, Changed}
				}
			}
		}
		return nil
	}
	if err := cmp.Or(walk(""), unread); err != nil {
		return err
	}
	for _, f := range m.Files {
		if _, missing := unseen[f.Name]; missing {
			return &DriftError{f.Name, Removed}
		}
	}
	return nil
}

func verifyFile(ctx context.Context, p *pump, limiter *rate.Limiter, dir string, f File) error {
	file, _, err := fetch.OpenRegular(filepath.Join(dir, f.Name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return &DriftError{f.Name, Removed}
	case errors.Is(err, fetch.ErrNotRegular):
		return &DriftError{f.Name, Changed}
	case err != nil:
		return err
	}
	defer file.Close()
	r := io.LimitReader(file, f.Size+1)
	if limiter != nil {
		r = &slowReader{ctx, r, limiter}
	}
	size, sum, err := p.copy(ctx, io.Discard, r)
	if err != nil {
		return fmt.Errorf("reading %s: %w", f.Name, err)
	}
	if size != f.Size || sum != f.SHA256 {
		return &DriftError{f.Name, Changed}
	}
	return nil
}

type slowReader struct {
	ctx     context.Context
	r       io.Reader
	limiter *rate.Limiter
}

func (s *slowReader) Read(b []byte) (int, error) {
	n, err := s.r.Read(b[:min(len(b), s.limiter.Burst())])
	if err != nil {
		return n, err
	}
	return n, s.limiter.WaitN(s.ctx, n)
}
