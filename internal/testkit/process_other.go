//go:build !unix

package testkit

import "syscall"

// StartProcess fails on these systems, where a child cannot inherit pipes.

func childAttributes(bool) *syscall.SysProcAttr { return nil }

func closeOnExec(int) {}
