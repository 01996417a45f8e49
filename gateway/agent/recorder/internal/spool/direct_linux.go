package spool

import (
	"os"

	"golang.org/x/sys/unix"
)

// setDirect turns O_DIRECT on or off, and reports whether the file system let it.
func setDirect(f *os.File, on bool) bool {
	flags := 0
	if on {
		flags = unix.O_DIRECT
	}
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETFL, flags)
	return err == nil
}
