package process

import "syscall"

// In a group of its own a child misses a Ctrl-C, which would make it seem to have crashed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
