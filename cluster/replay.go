package cluster

import (
	"context"
	"log/slog"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/internal/offline"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/service"
)

// ErrReplayDiffers means that a replay has run, and that the service's output or one of its images is not what
// was recorded. It also matches the error of a node that has found that as it started.
var ErrReplayDiffers = lockstep.ErrReplayDiffers

// ReplayOptions say what to replay. Only Dir is required.
type ReplayOptions struct {
	// Dir is the data directory of a node that is not running, a copy of one, a backup or an archive. It may be read-only.
	Dir string
	// Cluster, unless empty, is the name that its cluster must have.
	Cluster string
	// From is the position of the image to start from. With 0, the replay starts from nothing if the log is
	// whole, and otherwise from the oldest sound image that the log follows. In an archive, and with To or Until, it
	// starts from the newest image before that end.
	From service.LogPosition
	// Since, unless zero, stands in for From: the replay must have every entry from this cluster time on. It may start earlier.
	Since time.Time
	// To is the last entry to apply. With 0, that is the last which is known to be committed.
	To service.LogPosition
	// Until, unless zero, stops the replay before the first entry that would take cluster time past it.
	Until time.Time
	// SaveImages, unless empty, is a directory outside Dir. It gets this build's image wherever that differs
	// from the record, for "lockstep snapshot diff".
	SaveImages string
	// Logger, if set, gets every line that the service logs in the replay, on the caller's goroutine.
	Logger *slog.Logger
}

// Replay runs a new service over the committed entries in a data directory, and compares all that it does with
// what the members recorded. Every hook runs on the caller's goroutine and nothing times out, so a debugger can
// stop anywhere. It changes nothing in the directory, and no node can start there meanwhile.
//
// It goes on after a difference, and then returns ErrReplayDiffers. After a panic, or when the context ends, it
// returns that error. In each of these cases the result says how far it got.
func Replay(ctx context.Context, options ReplayOptions, factory func() service.ClusteredService) (ReplayResult, error) {
	r, err := offline.Replay(ctx, environment.From(ctx).FS, offline.ReplayOptions(options), factory)
	result := ReplayResult{
		Service: r.Service, From: r.From, To: r.To, Time: r.Time, Checked: r.Checked, Committed: r.Committed, Last: r.Last,
		Difference: (*ReplayDifference)(r.Difference), Panic: (*ReplayPanic)(r.Panic), Warnings: r.Warnings,
	}
	for _, image := range r.Images {
		result.Images = append(result.Images, ReplayedImage(image))
	}
	return result, err
}
