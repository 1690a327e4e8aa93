package testkit

import "syscall"

// In a group of its own a child misses a Ctrl-C, which would make it seem to have crashed.
func childAttributes(outlivesParent bool) *syscall.SysProcAttr {
	if outlivesParent {
		return &syscall.SysProcAttr{Setpgid: true}
	}
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

func closeOnExec(fd int) { syscall.CloseOnExec(fd) }
