package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/datadir"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// ErrReplayDiffers means that a replay has run, and that the service's output or one of its images is not what
// was recorded. It also matches the error of a node that has found that as it started.
var ErrReplayDiffers = confirm.ErrReplayDiffers

// ReplayOptions say what to replay. Only Dir is required.
type ReplayOptions struct {
	// Dir is the data directory of a node that is not running, a copy of one, or a backup. It may be read-only.
	Dir string
	// From is the position of the image to start from. With 0, the replay starts from nothing if the log is
	// whole, and otherwise from the oldest sound image that the log follows.
	From service.LogPosition
	// To is the last entry to apply. With 0, that is the last which is known to be committed.
	To service.LogPosition
	// Until, unless zero, stops the replay before the first entry that would take cluster time past it.
	Until time.Time
	// SaveImages, unless empty, is a directory outside Dir. It gets this build's image wherever that differs
	// from the record, for "lockstep snapshot diff".
	SaveImages string
}

// Replay runs a new service over the committed entries in a data directory, and compares all that it does with
// what the members recorded. Every hook runs on the caller's goroutine and nothing times out, so a debugger can
// stop anywhere. It changes nothing in the directory, and no node can start there meanwhile.
//
// It goes on after a difference, and then returns ErrReplayDiffers. After a panic, or when the context ends, it
// returns that error. In each of these cases the result says how far it got.
func Replay(ctx context.Context, options ReplayOptions, factory func() service.ClusteredService) (result ReplayResult, err error) {
	if factory == nil {
		return result, errors.New("a service factory is required")
	}
	files := environment.From(ctx).FS
	dir, err := datadir.Open(files, options.Dir)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	r := &replayer{options: options, files: files, dir: dir, result: &result}
	if err := r.prepare(ctx); err != nil {
		return result, err
	}
	if err := r.run(ctx, factory); err != nil {
		return result, err
	}
	if result.Difference != nil || slices.ContainsFunc(result.Images, func(i ReplayedImage) bool { return i.Differs }) {
		return result, ErrReplayDiffers
	}
	return result, nil
}

func (r *replayer) prepare(ctx context.Context) (err error) {
	dir, o := r.dir, r.options
	if err := cmp.Or(r.checkSaveImages(), dir.OpenLog()); err != nil {
		return err
	}
	if dir.Lost != nil && (o.To == 0 || o.To > dir.Committed) {
		return fmt.Errorf("%w; what is left can be replayed up to position %d, if that is asked for", dir.Lost, dir.Committed)
	}
	from, err := r.startingPoint()
	if err != nil {
		return err
	}
	committed := max(dir.Committed, from)
	switch r.last = cmp.Or(o.To, committed); {
	case r.last > committed:
		return fmt.Errorf("position %d is not known to be committed: the last in %s that is, is %d", o.To, o.Dir, committed)
	case r.last < from:
		return fmt.Errorf("position %d is before the image at %d, from which the replay starts", o.To, from)
	}
	if r.records, err = readRecords(ctx, dir, from); err != nil {
		return err
	}
	*r.result = ReplayResult{From: from, To: from, Checked: from, Committed: committed, Last: max(dir.Last, from)}
	for _, fault := range append(dir.Mendable, dir.Lost) {
		if fault != nil {
			r.result.Warnings = append(r.result.Warnings, fault.Error())
		}
	}
	r.result.Warnings = append(r.result.Warnings, r.records.warnings...)
	return nil
}

func (r *replayer) startingPoint() (service.LogPosition, error) {
	from, images := r.options.From, r.dir.Images.List()
	if from == 0 {
		return r.dir.Oldest()
	}
	i := slices.IndexFunc(images, func(image snapshot.Image) bool { return image.Position == from })
	switch {
	case i < 0:
		var held []service.LogPosition
		for _, image := range slices.Backward(images) {
			held = append(held, image.Position)
		}
		return 0, fmt.Errorf("%s has no image at position %d; its images are at %v", r.options.Dir, from, held)
	case from+1 < r.dir.First:
		return 0, fmt.Errorf("the log starts at entry %d, and so does not follow the image at %d", r.dir.First, from)
	}
	return from, r.dir.Images.Verify(images[i])
}
