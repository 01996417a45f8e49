//go:build !linux

package spool

import "os"

func setDirect(*os.File, bool) bool { return false }
