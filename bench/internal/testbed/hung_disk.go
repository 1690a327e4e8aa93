package testbed

import (
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// hangable is in a file of its own, which the build against the release replaces.
func hangable(fs vfs.FS) (_ vfs.FS, hang func()) {
	disk := &testkit.SlowDisk{RealTime: true}
	return disk.Wrap(fs), func() { disk.Hang("") }
}
