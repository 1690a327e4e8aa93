package main

import (
	"errors"
	"os"
	"syscall"
)

// openUncached uses the page cache only on a file system that has no O_DIRECT.
func openUncached(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|syscall.O_DIRECT, 0o600)
	if errors.Is(err, syscall.EINVAL) {
		return os.Create(path)
	}
	return file, err
}

func syncData(file *os.File) error { return syscall.Fdatasync(int(file.Fd())) }
