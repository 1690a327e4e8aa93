//go:build !linux

package disk

import "github.com/cockroachdb/pebble/v2/vfs"

func withRangeSync(f vfs.File) (_ vfs.File, ok bool) { return f, false }
