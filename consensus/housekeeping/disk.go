package housekeeping

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/log"
)

const (
	diskInterval = 100 * time.Millisecond
	// freeingInterval is how often a leader that is low on space asks for a snapshot.
	freeingInterval = 500 * time.Millisecond
)

// SnapshotReserve is the free space that a snapshot must leave.
func SnapshotReserve(minFreeBytes int64) int64 { return minFreeBytes / 2 }

// Disk watches a node's free space.
//
// A node is low when it has less than MinFreeBytes. A low leader takes no more messages, so members whose
// disks fill alike all stay up, and go on when space returns. Snapshots are given up at half of that figure,
// and at a quarter a node stops, whatever its role.
type Disk struct {
	FS vfs.FS
	// Dirs may each be on a disk of its own.
	Dirs         []string
	MinFreeBytes int64
	Log          *log.Log
	Logger       *slog.Logger

	low  atomic.Bool
	free atomic.Int64
}

// Low is as of the last check.
func (d *Disk) Low() bool { return d.low.Load() }

// NearlyLow reports whether less than one and a half times MinFreeBytes was free at the last check. It is true of a node that is low.
func (d *Disk) NearlyLow() bool { return d.free.Load()-d.MinFreeBytes < d.MinFreeBytes/2 }

// FreeBytes is the least under any of the directories, or negative if the file system does not say.
func (d *Disk) FreeBytes() int64 {
	if free := d.free.Load(); free != math.MaxInt64 {
		return free
	}
	return -1
}

// Watch checks the space, and tells setLow of the outcome. It also calls checkFiles. It returns the first error that
// must stop the node, or nil when the context ends.
func (d *Disk) Watch(ctx context.Context, setLow func(bool), checkFiles func() error) error {
	ticker := time.NewTicker(diskInterval)
	defer ticker.Stop()
	for {
		if err := cmp.Or(checkFiles(), d.Check()); err != nil {
			return err
		}
		setLow(d.Low())
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}

// Check returns an error if the node cannot run with the space that is left.
func (d *Disk) Check() error {
	// A node that is low needs an eighth more to recover, so that it does not flap.
	wasLow, enough, resumesAt := d.Low(), d.MinFreeBytes, d.MinFreeBytes+d.MinFreeBytes/8
	if wasLow {
		enough = resumesAt
	}
	free, err := d.leastFree()
	if free < enough {
		if err := d.Log.ReleaseSpares(); err != nil {
			return err
		}
		free, err = d.leastFree()
	}
	switch low := free < enough; {
	case err != nil:
		return err
	case low && !wasLow:
		d.Logger.Warn("the disk is low on space: this node takes no messages while it leads, and stops if the disk goes on filling; free some space",
			"free_bytes", free, "resumes_at", resumesAt, "stops_at", d.MinFreeBytes/4)
	case wasLow && !low:
		d.Logger.Info("the disk has space again", "free_bytes", free)
	}
	d.low.Store(free < enough)
	d.free.Store(free)
	return nil
}

func (d *Disk) leastFree() (int64, error) {
	least := int64(math.MaxInt64)
	for _, dir := range d.Dirs {
		least = min(least, disk.Free(d.FS, dir))
		if least < d.MinFreeBytes/4 {
			return least, fmt.Errorf("the disk of %s is nearly full: %d bytes are free, which is below a quarter of min_free_bytes (%d); "+
				"free some space, then start the node again", dir, least, d.MinFreeBytes)
		}
	}
	return least, nil
}

// FreeWhenLow is for a leader that stays low, since it has found no member to take over. It asks for as many snapshots
// as let every member trim its whole log. On a follower that comes to nothing.
func (d *Disk) FreeWhenLow(ctx context.Context, electionTimeout time.Duration, snapshots core.Guarded[core.Snapshots]) {
	// requested counts the snapshots asked for while the log has ended in segment. More would free nothing.
	requested, segment := 0, uint64(0)
	for low := false; dial.Pause(ctx, max(freeingInterval, 2*electionTimeout)); {
		wasLow, end := low, d.Log.End()
		low = d.Low()
		if !low || end.Segment != segment {
			requested, segment = 0, end.Segment
		}
		if !low || !wasLow {
			continue
		}
		snapshots.Do(func(s *core.Snapshots) {
			if requested < KeptImages && s.RequestIfIdle() {
				requested++
			}
		})
	}
}
