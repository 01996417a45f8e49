//go:build !linux

package workload

import "syscall"

// engineAttributes give the engine its own process group.
func engineAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
