//go:build !linux

package disk

import "github.com/cockroachdb/pebble/v2/vfs"

// Queue is empty, since only Linux has asynchronous writes.
type Queue struct{}

// Close does nothing.
func (*Queue) Close() error { return nil }

func withOverwrite(file vfs.File) vfs.File { return file }

// Allocate gives a file disk space for size bytes, if it can. It never makes the file longer, and so returns false.
func Allocate(file vfs.File, size int64) bool {
	_ = file.Preallocate(0, size) // a full disk fails the writes that follow
	return false
}

func pageWriter(vfs.File) func([]byte) bool { return nil }
