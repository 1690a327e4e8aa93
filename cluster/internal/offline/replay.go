package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// ReplayOptions say what to replay.
type ReplayOptions struct {
	Dir, Cluster string
	From         service.LogPosition
	Since        time.Time
	To           service.LogPosition
	Until        time.Time
	SaveImages   string
	Logger       *slog.Logger
}

// ReplayResult is what a replay did and found.
type ReplayResult struct {
	Service                            service.ClusteredService
	From, To, Checked, Committed, Last service.LogPosition
	Time                               time.Time
	Difference                         *ReplayDifference
	Images                             []ReplayedImage
	Panic                              *ReplayPanic
	Warnings                           []string
	// State is nil unless the replay has run to its end.
	State *State
}

// ReplayDifference places the first entry whose output differs.
type ReplayDifference struct{ First, Last service.LogPosition }

// ReplayedImage compares this build's image at a position with the record.
type ReplayedImage struct {
	Position               service.LogPosition
	Differs                bool
	Error, Recorded, Saved string
}

// ReplayPanic is a panic in a hook.
type ReplayPanic struct {
	Position service.LogPosition
	Session  service.SessionID
	Message  uint64
	Call     string
	Payload  []byte
	Value    string
}

// Replay runs a new service over the committed entries of a directory, a backup or an archive, and compares it with the record.
func Replay(ctx context.Context, files vfs.FS, options ReplayOptions, factory func() service.ClusteredService) (ReplayResult, error) {
	return (&replayer{options: options, files: files}).replay(ctx, factory)
}

// Rebuild is Replay for the sake of the state at its end. It reads the least that it can of an archive, and has the service
// write no images, which a later build may write otherwise.
func Rebuild(ctx context.Context, files vfs.FS, options ReplayOptions, factory func() service.ClusteredService) (ReplayResult, error) {
	return (&replayer{options: options, files: files, forState: true}).replay(ctx, factory)
}

func (r *replayer) replay(ctx context.Context, factory func() service.ClusteredService) (result ReplayResult, err error) {
	if factory == nil {
		return result, errors.New("a service factory is required")
	}
	o := r.options
	if !o.Since.IsZero() && (o.From != 0 || (!o.Until.IsZero() && o.Until.Before(o.Since))) {
		return result, errors.New("the time to start from must not come with an image to start from, nor be after the time to stop at")
	}
	dir, err := datadir.OpenSource(ctx, r.files, o.Dir, datadir.Selection{
		Cluster: o.Cluster, From: o.From, Since: o.Since, To: o.To, Until: o.Until,
		FromLatest: o.From == 0 && o.Since.IsZero() && (r.forState || o.To != 0 || !o.Until.IsZero()),
	})
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	r.dir, r.result = dir, &result
	if dir.Archived {
		r.options.Dir = dir.Path
	}
	if err := r.prepare(ctx); err != nil {
		return result, err
	}
	if err := r.run(ctx, factory); err != nil {
		return result, err
	}
	if result.Difference != nil || slices.ContainsFunc(result.Images, func(i ReplayedImage) bool { return i.Differs }) {
		return result, lockstep.ErrReplayDiffers
	}
	result.State = &State{agent: r.agent, link: r.link, result: &result}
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
	r.last = cmp.Or(o.To, committed)
	switch {
	case r.last > committed:
		return fmt.Errorf("position %d is not known to be committed: the last in %s that is, is %d", o.To, o.Dir, committed)
	case r.last < from:
		return fmt.Errorf("position %d is before the image at %d, from which the replay starts", o.To, from)
	}
	if err := r.readRecords(ctx, from); err != nil {
		return err
	}
	*r.result = ReplayResult{From: from, To: from, Checked: from, Committed: committed, Last: max(dir.Last, from)}
	for _, fault := range append(dir.Mendable, dir.Lost) {
		if fault != nil {
			r.result.Warnings = append(r.result.Warnings, fault.Error())
		}
	}
	r.result.Warnings = slices.Concat(r.result.Warnings, dir.Warnings, r.records.warnings)
	return nil
}

// readRecords reads those of an archive a stretch at a time, since all of them may not fit in memory.
func (r *replayer) readRecords(ctx context.Context, from service.LogPosition) (err error) {
	const stretch, overlap = 1 << 20, 1 << 12
	last := max(r.dir.Last, r.dir.Lookahead)
	r.recordsEnd = last
	if r.dir.Archived && from+stretch+overlap < last {
		r.recordsEnd, last = from+stretch, from+stretch+overlap
	}
	r.records, err = readRecords(ctx, r.dir, from, last)
	if err == nil && r.forState {
		clear(r.records.images)
	}
	return err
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
