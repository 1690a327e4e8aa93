//go:build !linux && !darwin

package machine

import (
	"os"
	"runtime"
)

func cpuModel() string { return runtime.GOARCH }

func fileSystem(string) string { return "unknown file system" }

func syncData(file *os.File) error { return file.Sync() }
