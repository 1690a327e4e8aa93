package disk

import "github.com/cockroachdb/pebble/v2/vfs"

// Wrapper is a file that only times another, or makes it wait. What makes nothing durable may bypass it: Identify,
// Allocate and the write of a Note.
type Wrapper interface{ Unwrap() vfs.File }

func unwrap(file vfs.File) vfs.File {
	if wrapper, ok := file.(Wrapper); ok {
		return unwrap(wrapper.Unwrap())
	}
	return file
}
