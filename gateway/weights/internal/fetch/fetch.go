// Package fetch reads the files of a sealed folder from a disk or a web server.
//
// A reader yields exactly the number of bytes that was asked for, or fails. A
// download resumes after a cut or a stall.
//
// # Trust
//
// The source is not trusted, and nothing here authenticates its bytes. It can
// redirect a request anywhere, but credentials stay with its own origin. It can
// also trickle bytes for as long as the caller's context allows.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
)

// anySize stands for the size of a file that is not known in advance.
const anySize = -1

// ErrNotRegular means that a path holds a folder, a pipe or a device.
var ErrNotRegular = errors.New("not a regular file")

// A Source is a sealed folder. It is safe for concurrent use.
type Source interface {
	// Open reads a file that must have the given size. A missing file is
	// fs.ErrNotExist, from Open or from the first Read.
	Open(ctx context.Context, name string, size int64) (io.ReadCloser, error)
	// Close drops the source's idle connections.
	Close()
}

var scheme = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+.-]*://`)

// IsURL tells a URL from a path.
func IsURL(source string) bool { return scheme.MatchString(source) }

// New returns the source at a path or a URL. The client and authorize serve a
// URL alone, and may be nil.
func New(source string, client *http.Client, authorize func(*http.Request) error) (Source, error) {
	if source == "" {
		return nil, errors.New("the source is empty: name a sealed folder or its URL")
	}
	if IsURL(source) {
		return newWeb(source, client, authorize)
	}
	return folder(source), nil
}

// ReadAll returns a file of at most limit bytes.
func ReadAll(ctx context.Context, s Source, name string, limit int64) ([]byte, error) {
	r, err := s.Open(ctx, name, anySize)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("it is longer than %d bytes", limit)
	}
	return data, err
}

// OpenRegular opens a file and returns its size. It does not block on a pipe.
func OpenRegular(path string) (*os.File, int64, error) {
	notRegular := &fs.PathError{Op: "open", Path: path, Err: ErrNotRegular}
	// Opening a device can have effects, so look first.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, 0, notRegular
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = notRegular
	}
	if err != nil {
		f.Close()
		return nil, 0, err
	}
	return f, info.Size(), nil
}

func checkSize(got, want int64) error {
	switch {
	case want == anySize || got == want:
		return nil
	case got < want:
		return fmt.Errorf("it has %d bytes, want %d: it is truncated, or is another file", got, want)
	default:
		return fmt.Errorf("it has %d bytes, want %d: it was added to, or is another file", got, want)
	}
}

type folder string

func (folder) Close() {}

func (dir folder) Open(_ context.Context, name string, size int64) (io.ReadCloser, error) {
	f, got, err := OpenRegular(filepath.Join(string(dir), name))
	if err != nil {
		return nil, err
	}
	if err := checkSize(got, size); err != nil {
		f.Close()
		return nil, err
	}
	return &localFile{f, got}, nil
}

type localFile struct {
	io.ReadCloser
	left int64
}

func (f *localFile) Read(b []byte) (int, error) {
	if f.left == 0 {
		return 0, io.EOF
	}
	n, err := f.ReadCloser.Read(b[:min(int64(len(b)), f.left)])
	if f.left -= int64(n); errors.Is(err, io.EOF) {
		err = errors.New("it was truncated while it was being read")
	}
	return n, err
}
