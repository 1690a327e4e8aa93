package disk

import (
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Identify returns a number that a file keeps when it is renamed or mounted elsewhere, and that a copy lacks; and when
// the file last changed. Either is zero if the system does not say. A file in memory may have an Identity method.
func Identify(file vfs.File) (identity uint64, changed time.Time) {
	file = unwrap(file)
	if inMemory, ok := file.(interface{ Identity() uint64 }); ok {
		return inMemory.Identity(), time.Time{}
	}
	return identify(file)
}
