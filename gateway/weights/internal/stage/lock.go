package stage

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

var errBusy = errors.New("another process is writing it")

// A lock keeps other processes out of a folder until its holder ends.
type lock struct{ dir *os.File }

func lockFolder(path string) (*lock, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || err == nil && !stillAt(dir, path) {
		err = errBusy
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return &lock{dir}, nil
}

// stillAt is false if the last holder removed the folder before letting go.
func stillAt(dir *os.File, path string) bool {
	held, err := dir.Stat()
	if err != nil {
		return false
	}
	now, err := os.Stat(path)
	return err == nil && os.SameFile(held, now)
}

// release unlocks before it closes, because a child process that is starting
// shares the descriptor for a moment.
func (l *lock) release() {
	_ = unix.Flock(int(l.dir.Fd()), unix.LOCK_UN) // closing unlocks too
	l.dir.Close()
}
