package housekeeping

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
)

const (
	// The default limit of the streams follows the disk, between these sizes. Trimming below the least gives no space back.
	leastDefaultBytes = 16 << 20
	mostDefaultBytes  = 64 << 30
	// spaceWarningInterval is how often a node repeats that its disk is too small for its streams.
	spaceWarningInterval = time.Hour
)

// Retention decides how much of its streams a replica keeps, and has the store trim the rest.
type Retention struct {
	Store  *streamstore.Store
	MaxAge time.Duration
	// MaxBytes is 0 for the default, which gives way as the disk fills. One that is set does not.
	MaxBytes     int64
	MinFreeBytes int64
	// Archive is the embedder's, and may be nil.
	Archive func(ctx context.Context, name string, events []lockstep.Event) error
	// KeepFrom is nil without the archive setting. It gives the time from which events have yet to be archived.
	KeepFrom func() int64

	Clock    core.Guarded[core.Clock]
	Progress func() control.Progress
	Logger   *slog.Logger

	archiveWarnings accept.ThrottledLog
	warnedOfSpace   time.Time
}

// Run returns when the context ends. A failure of the store is the store's to report.
func (r *Retention) Run(ctx context.Context) {
	r.Store.Retain(ctx, func(space streamstore.Space) streamstore.Retention { return r.decide(ctx, space) }, func(err error) {
		r.archiveWarnings.Log(r.Logger, "the archive hook failed, so streams are not trimmed", "error", err)
	})
}

func (r *Retention) decide(ctx context.Context, space streamstore.Space) streamstore.Retention {
	retention := streamstore.Retention{Incarnation: r.Progress().History.Incarnation, Before: math.MinInt64, MaxBytes: math.MaxInt64}
	if r.Archive != nil && retention.Incarnation == 0 {
		return retention // the events' cursors are not known yet
	}
	retention.MaxBytes = r.limit(space)
	if r.KeepFrom != nil {
		retention.KeepFrom = r.KeepFrom()
	}
	r.Clock.Read(func(c *core.Clock) {
		if now, hasTime := c.Now(); hasTime && retention.Incarnation != 0 {
			retention.Before = now - int64(r.MaxAge)
		}
	})
	if r.Archive != nil {
		retention.Archive = func(name string, events []lockstep.Event) (err error) {
			defer func() {
				if value := recover(); value != nil {
					err = fmt.Errorf("it panicked: %v", value)
				}
			}()
			return r.Archive(ctx, name, events)
		}
	}
	return retention
}

// limit gives the streams, by default, three quarters of the room: what they have, and what is free beyond the mark at which
// a node that was low takes messages again. The last quarter lets the log and the images grow while the streams give way.
func (r *Retention) limit(space streamstore.Space) int64 {
	room := space.Files + min(space.Free, math.MaxInt64/2) - r.MinFreeBytes - r.MinFreeBytes/8
	fitting := max(streamstore.LimitWithin(room/4*3), leastDefaultBytes)
	if r.MaxBytes != 0 {
		if most := max(streamstore.LimitWithin(room), leastDefaultBytes); r.MaxBytes > most && space.Free != math.MaxInt64 {
			r.warnOfSpace("streams.max_bytes is more than the disk has room for, so events may fill it and stop this node; "+
				"lower the setting, remove it, or enlarge the disk", "max_bytes", r.MaxBytes, "room_for", most)
		}
		return r.MaxBytes
	}
	if fitting < mostDefaultBytes && space.Exceeds(fitting) {
		r.warnOfSpace("the disk has no room for more events, so the oldest are trimmed before streams.max_age; "+
			"enlarge the disk to keep more, or set streams.max_bytes", "limit_bytes", fitting, "free_bytes", space.Free)
	}
	return min(fitting, mostDefaultBytes)
}

func (r *Retention) warnOfSpace(text string, args ...any) {
	if time.Since(r.warnedOfSpace) >= spaceWarningInterval {
		r.warnedOfSpace = time.Now()
		r.Logger.Warn(text, args...)
	}
}
