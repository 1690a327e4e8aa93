//go:build !linux

package disk

import (
	"os"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Boot is unknown, so every crash counts as a power cut.
func Boot() uint64 { return 0 }

// identify tells no file from another.
func identify(vfs.File) (identity uint64, changed time.Time) { return 0, time.Time{} }

// Inode is unknown.
func Inode(os.FileInfo) uint64 { return 0 }
