//go:build unix && !linux

package testkit

import "syscall"

func childAttributes(bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func closeOnExec(fd int) { syscall.CloseOnExec(fd) }
