package weights

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/fstest"
	"testing/iotest"
)

func TestMemoryLimit(t *testing.T) {
	for cgroup, want := range map[string]int64{"max\n": 2048, "1000\n": 1000, "9000\n": 2048, "": 2048} {
		root := fstest.MapFS{
			"proc/meminfo":             {Data: []byte("MemTotal:    2 kB\nMemFree:   1 kB\n")},
			"sys/fs/cgroup/memory.max": {Data: []byte(cgroup)},
		}
		if got := memoryLimit(root); got != want {
			t.Errorf("with a container's limit of %q: got %d, want %d", cgroup, got, want)
		}
	}
}

// Whether a copy is pipelined depends on the machine, so this runs it directly.
func TestPipeline(t *testing.T) {
	data := make([]byte, 3*pipeChunks*chunkBytes+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	into := func(w io.Writer) func([]byte) error {
		return func(b []byte) error {
			_, err := w.Write(b)
			return err
		}
	}
	var out bytes.Buffer
	h := sha256.New()
	err := pipeline(t.Context(), iotest.DataErrReader(bytes.NewReader(data)), into(h), into(&out))
	if err != nil || !bytes.Equal(out.Bytes(), data) || [32]byte(h.Sum(nil)) != sha256.Sum256(data) {
		t.Errorf("the steps saw other bytes than were read (error %v)", err)
	}

	broken := errors.New("broken")
	pass, fail := into(io.Discard), func([]byte) error { return broken }
	for i, err := range []error{
		pipeline(t.Context(), io.MultiReader(bytes.NewReader(data), iotest.ErrReader(broken)), pass, pass),
		pipeline(t.Context(), bytes.NewReader(data), fail, pass),
		pipeline(t.Context(), bytes.NewReader(data), pass, fail),
	} {
		if !errors.Is(err, broken) {
			t.Errorf("a failure in stage %d became %v", i, err)
		}
	}
}
