package workload

import "syscall"

// engineAttributes give the engine its own process group, and end it if the agent
// is killed.
func engineAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
