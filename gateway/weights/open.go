package weights

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/tink-crypto/tink-go/v2/tink"

	"github.com/attestgate/attestgate/gateway/internal/disk"
	"github.com/attestgate/attestgate/gateway/weights/internal/fetch"
	"github.com/attestgate/attestgate/gateway/weights/internal/stage"
)

// downloads is how many files are fetched at once from a URL, whatever the
// number of cores: each may be waiting on the network, and an HTTP/2 client
// buffers megabytes for each.
const downloads = 8

// ErrNotInMemory means that [Open] refused a target on a disk.
var ErrNotInMemory = errors.New("it is not memory-backed (tmpfs or ramfs), so the plaintext could reach a disk")

// OpenOptions configure [Open]. The zero value is usable.
type OpenOptions struct {
	// AllowDisk permits a target that is not memory-backed.
	AllowDisk bool
	// Client, if set, fetches from a URL.
	Client *http.Client
	// Authorize, if set, adds credentials to each request to the source's
	// origin. It never sees a request once a redirect has left that origin. It
	// is called concurrently, and an error from it ends the opening.
	Authorize func(*http.Request) error
	// Progress, if set, is told the plaintext bytes done so far. It is called
	// often, one call at a time, and the work waits for it.
	Progress func(done, total int64)
}

// Open decrypts a sealed folder, given as a path or an http(s) URL, into target.
// The files can be read by their owner and group.
//
// No file gets a name until all have matched the manifest. An absent target
// then appears in one step. An empty one, such as a mount point, is kept and
// filled by a few renames, config.json last. The next Open or [Remove] clears
// whatever a killed process left.
//
// A target that already holds exactly this model is re-hashed and accepted
// without reading the source. Any other content is refused and left alone.
func Open(ctx context.Context, source, target string, m Manifest, key Key, o OpenOptions) (err error) {
	if err := m.Check(); err != nil {
		return err
	}
	cipher, err := key.cipher()
	if err != nil {
		return err
	}
	from, err := fetch.New(source, o.Client, o.Authorize)
	if err != nil {
		return err
	}
	defer from.Close()
	near, err := stage.Nearest(target)
	if err != nil {
		return err
	}
	if !o.AllowDisk && !disk.InMemory(near) {
		return fmt.Errorf("%s: %w", target, ErrNotInMemory)
	}
	folder, err := stage.Begin(target, 0o750)
	if errors.Is(err, stage.ErrNotEmpty) {
		if differs := verify(ctx, target, m, 0, o.Progress); differs != nil {
			// Only the text is kept: a folder that was never opened has not drifted.
			return errors.Join(fmt.Errorf("%w, and does not verify as this model: %s", err, differs.Error()), ctx.Err())
		}
		return nil
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, folder.Close()) }()

	files, sizes := m.largestFirst(), []int64{}
	for _, f := range files {
		sizes = append(sizes, f.Size)
	}
	if err := checkSpace(near, sizes); err != nil {
		return err
	}
	if err := checkIndex(ctx, from, m, key); err != nil {
		return err
	}
	// A few more files than cores keeps every core busy to the end of the pass.
	atOnce := min(2*streams(), maxStreams)
	if fetch.IsURL(source) {
		atOnce = downloads
	}
	p := newPump(m.size(), o.Progress)
	err = each(ctx, len(files), atOnce, func(ctx context.Context, i int) error {
		f := files[i]
		if err := folder.Write(f.Name, func(w io.Writer) error { return openFile(ctx, p, cipher, w, from, f) }); err != nil {
			return fmt.Errorf("%s%s: %w", f.Name, sealedSuffix, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return folder.Publish("config.json")
}

func openFile(ctx context.Context, p *pump, cipher tink.StreamingAEAD, w io.Writer, from fetch.Source, f File) error {
	body, err := from.Open(ctx, f.Name+sealedSuffix, sealedSize(f.Size))
	if err != nil {
		return err
	}
	defer body.Close()
	sealed := &watchedReader{r: body}
	decrypted, err := cipher.NewDecryptingReader(sealed, associatedData(f.Name))
	if err != nil {
		return err
	}
	plain := &watchedReader{r: decrypted}
	size, sum, err := p.copy(ctx, w, plain)
	switch {
	case sealed.err != nil: // Tink can report a failed read as a wrong key
		return sealed.err
	case plain.err != nil && size == 0:
		return errors.New("it does not decrypt: it was altered, swapped with another file, or comes from another version")
	case plain.err != nil:
		return fmt.Errorf("it does not decrypt after %d bytes: it was altered or reordered", size)
	case err != nil:
		return err
	case size != f.Size || sum != f.SHA256:
		return fmt.Errorf("it decrypts to %d bytes with SHA-256 %s, and the manifest has %d bytes with %s", size, sum, f.Size, f.SHA256)
	}
	return nil
}

// A watchedReader remembers that its reader failed.
type watchedReader struct {
	r   io.Reader
	err error
}

func (w *watchedReader) Read(b []byte) (int, error) {
	n, err := w.r.Read(b)
	if err != nil && err != io.EOF {
		w.err = err
	}
	return n, err
}

// Remove deletes the manifest's files from a folder that [Open] filled, changed
// or not, with the subfolders that this empties and whatever a killed Open left.
// It follows no link within dir, and keeps dir itself and all other content.
// What is already gone is no error.
func Remove(dir string, m Manifest) error {
	if err := m.Check(); err != nil {
		return err
	}
	var names []string
	for _, f := range m.Files {
		names = append(names, f.Name)
	}
	return stage.Remove(dir, names)
}
