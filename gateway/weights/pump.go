package weights

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// These bound the memory of a pass, whatever the model and the machine.
const (
	maxStreams = 16 // files at a time
	chunkBytes = segmentBytes
	pipeChunks = 8 // chunks in flight for one file
)

type chunk [chunkBytes]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

func newChunk() *chunk {
	return chunks.Get().(*chunk) //nolint:forcetypeassert // The pool holds nothing else.
}

// streams returns how many files to work on at once when the processor is the limit.
func streams() int { return min(runtime.GOMAXPROCS(0), maxStreams) }

// each runs do for 0 to n-1, a few at a time, and stops at the first error.
func each(ctx context.Context, n, atOnce int, do func(ctx context.Context, i int) error) error {
	g, running := errgroup.WithContext(ctx)
	g.SetLimit(atOnce)
	for i := 0; i < n && running.Err() == nil; i++ {
		g.Go(func() error { return do(running, i) })
	}
	if err := g.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// A pump copies and hashes the files of one pass, and reports their progress.
type pump struct {
	active atomic.Int32 // files being copied

	mu          sync.Mutex
	done, total int64
	progress    func(done, total int64)
}

func newPump(total int64, progress func(done, total int64)) *pump {
	p := &pump{total: total, progress: progress}
	p.advance(0)
	return p
}

func (p *pump) advance(n int) {
	if p.progress == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += int64(n)
	p.progress(p.done, p.total)
}

// copy moves r to w, and returns the size and SHA-256 of what it moved. While
// every core has a file, each chunk stays on one core. Once there are cores to
// spare, reading, hashing and writing each take one.
func (p *pump) copy(ctx context.Context, w io.Writer, r io.Reader) (size int64, sum string, err error) {
	p.active.Add(1)
	defer p.active.Add(-1)
	h := sha256.New()
	hash := func(b []byte) error {
		_, err := h.Write(b)
		return err
	}
	write := func(b []byte) error {
		n, err := w.Write(b)
		size += int64(n)
		p.advance(n)
		return err
	}
	buf, cores := newChunk(), runtime.GOMAXPROCS(0)
	defer chunks.Put(buf)
	for err == nil {
		if size > 0 && int(p.active.Load()) < cores {
			err = pipeline(ctx, r, hash, write)
			break
		}
		var b []byte
		if b, err = readChunk(ctx, r, buf); len(b) == 0 {
			break
		}
		if err = hash(b); err == nil {
			err = write(b)
		}
	}
	return size, hex.EncodeToString(h.Sum(nil)), err
}

// readChunk returns the next bytes of r. It returns none at the end or on an error.
func readChunk(ctx context.Context, r io.Reader, buf *chunk) ([]byte, error) {
	for ctx.Err() == nil {
		n, err := r.Read(buf[:])
		if err != nil && err != io.EOF {
			return nil, err
		}
		if n > 0 || err == io.EOF {
			return buf[:n], nil
		}
	}
	return nil, ctx.Err()
}

// pipeline passes the rest of r through steps, each in a goroutine of its own.
func pipeline(ctx context.Context, r io.Reader, steps ...func([]byte) error) error {
	g, ctx := errgroup.WithContext(ctx)
	// Each channel has room for every chunk, so no send blocks.
	first := make(chan []byte, pipeChunks)
	last := first
	for _, step := range steps {
		in, out := last, make(chan []byte, pipeChunks)
		last = out
		g.Go(func() error {
			defer close(out)
			for b := range in {
				if err := step(b); err != nil {
					return err
				}
				out <- b
			}
			return nil
		})
	}
	var owned []*chunk
	g.Go(func() error {
		defer close(first)
		for {
			var buf *chunk
			if len(owned) < pipeChunks {
				buf = newChunk()
				owned = append(owned, buf)
			} else if b, ok := <-last; ok {
				buf = (*chunk)(b[:chunkBytes])
			} else {
				return nil // a step failed
			}
			b, err := readChunk(ctx, r, buf)
			if len(b) == 0 {
				return err
			}
			first <- b
		}
	})
	err := g.Wait()
	for _, buf := range owned {
		chunks.Put(buf)
	}
	return err
}
