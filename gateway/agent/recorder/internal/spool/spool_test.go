package spool

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Spool {
	t.Helper()
	s, err := Open(dir)
	check(t, err)
	return s
}

// drain takes every entry out of a spool.
func drain(t *testing.T, s *Spool) (entries [][]byte) {
	t.Helper()
	for {
		s.Seal()
		segment, ok := s.Oldest()
		if !ok {
			return entries
		}
		check(t, errors.Join(segment.Damage, s.Remove(segment)))
		entries = append(entries, segment.Entries...)
	}
}

func TestEntriesKeepTheirOrderAcrossSegmentsAndRestarts(t *testing.T) {
	dir := t.TempDir()
	var want [][]byte
	for run := range 3 {
		s := open(t, dir)
		for i := range 4 {
			entries := [][]byte{bytes.Repeat([]byte{byte(run), byte(i)}, 200_000), {0}}
			check(t, s.Append(entries))
			want = append(want, entries...)
		}
		check(t, s.Close())
	}
	s := open(t, dir)
	before, _ := s.Size()
	got := drain(t, s)
	if after, _ := s.Size(); !slices.EqualFunc(got, want, bytes.Equal) || before < 12*400_000 || after != 0 {
		t.Errorf("%d entries of %d; the size went from %d to %d", len(got), len(want), before, after)
	}
	check(t, s.Close())
}

func TestSegmentThatIsPutBackIsOfferedAgain(t *testing.T) {
	dir := t.TempDir()
	for range 2 { // both segments have the same number
		s := open(t, dir)
		check(t, s.Append([][]byte{[]byte("kept")}))
		s.Seal()
		segment, _ := s.Oldest()
		check(t, errors.Join(s.SetAside(segment, "refused"), s.Close()))
	}
	aside, err := list(filepath.Join(dir, AsideFolder))
	check(t, err)
	for _, segment := range aside {
		check(t, os.Rename(filepath.Join(dir, AsideFolder, segment.name), filepath.Join(dir, segment.name)))
	}
	s := open(t, dir)
	if got := drain(t, s); len(got) != 2 {
		t.Errorf("got %q", got)
	}
	check(t, s.Close())
}

// The limit on a file's size stands in for a disk that fills in the middle of a write.
func TestWriteThatFailsHalfway(t *testing.T) {
	s := open(t, t.TempDir())
	check(t, s.Append([][]byte{[]byte("before")}))
	var limit unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &limit))
	check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 2 * Block, Max: limit.Max}))
	err := s.Append([][]byte{make([]byte, 3*Block)})
	if check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &limit)); err == nil {
		t.Fatal("the write succeeded")
	}
	check(t, s.Append([][]byte{[]byte("after")}))
	if got := bytes.Join(drain(t, s), []byte(" ")); string(got) != "before after" {
		t.Errorf("got %.40q", got)
	}
	check(t, s.Close())
}

func TestEveryTearAndFlipCostsOnlyItsFrame(t *testing.T) {
	entries := [][]byte{[]byte("one"), []byte("two"), []byte("six")}
	data := encode(entries)
	frame := len(data) / len(entries)
	for i := range data {
		if got, damaged := decode(data[:i]); !slices.EqualFunc(got, entries[:i/frame], bytes.Equal) || damaged != (i%frame > 0) {
			t.Errorf("torn at %d: %q, damaged %v", i, got, damaged)
		}
		flipped := bytes.Clone(data)
		flipped[i] ^= 0x10
		if got, damaged := decode(flipped); !slices.EqualFunc(got, slices.Delete(slices.Clone(entries), i/frame, i/frame+1), bytes.Equal) || !damaged {
			t.Errorf("flipped at %d: %q, damaged %v", i, got, damaged)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(encode([][]byte{[]byte("a")}), []byte(magic))
	f.Add([]byte(magic+"\xff\xff\xff\xff"), []byte{0})
	f.Fuzz(func(t *testing.T, junk, entry []byte) {
		got, _ := decode(slices.Concat(encode([][]byte{entry}), junk))
		if len(got) == 0 || !bytes.Equal(got[0], entry) {
			t.Fatalf("junk after a frame cost it: %q", got)
		}
		if again, damaged := decode(encode(got)); damaged || !slices.EqualFunc(again, got, bytes.Equal) {
			t.Errorf("%q came back as %q", got, again)
		}
	})
}
