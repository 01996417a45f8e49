package spool

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"unsafe"
)

// Block is the unit of writing. No block is written twice, so a torn write cannot
// harm an earlier one.
const Block = 4096

// A segment is a file that is being written.
type segment struct {
	file   *os.File
	direct bool
	size   int64
}

func createSegment(path string) (*segment, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syncFolder(filepath.Dir(path)); err != nil {
		return nil, errors.Join(err, f.Close(), os.Remove(path))
	}
	return &segment{file: f, direct: setDirect(f, true)}, nil
}

func syncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// append returns once data is durable. After an error the segment must be closed.
func (s *segment) append(data []byte) error {
	blocks := aligned(data)
	_, err := s.file.WriteAt(blocks, s.size)
	if errors.Is(err, syscall.EINVAL) && s.direct && setDirect(s.file, false) {
		// The file system took the flag, but not this alignment.
		s.direct = false
		_, err = s.file.WriteAt(blocks, s.size)
	}
	if err == nil {
		err = s.file.Sync()
	}
	if err != nil {
		_ = s.file.Truncate(s.size) // if this fails too, the reader skips the torn tail
		return err
	}
	s.size += int64(len(blocks))
	return nil
}

// aligned copies data into whole blocks at an address that O_DIRECT accepts.
func aligned(data []byte) []byte {
	size := (len(data) + Block - 1) / Block * Block
	room := make([]byte, size+Block)
	skip := int(-uintptr(unsafe.Pointer(&room[0])) % Block) //nolint:gosec // The address is only measured.
	copy(room[skip:], data)
	return room[skip : skip+size]
}
