package datadir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// ErrNoStream is for a name that nothing has been published to. Its export must not pass for that of a quiet day.
var ErrNoStream = errors.New("there is no such stream")

// GapError says that events which are asked for are not in the source.
type GapError struct {
	// Oldest is the first place after them.
	Oldest lockstep.Cursor
}

func (e *GapError) Error() string {
	return fmt.Sprintf("events up to number %d have been trimmed or pruned", e.Oldest.Number)
}

// Export asks a backup or an archive for one stream's events. It gives all of them, or fails.
type Export struct {
	// Cluster is as in a Selection.
	Cluster, Stream string
	// The events are those at or after From, before To, and after the cursor. A zero stands for no bound.
	From, To time.Time
	After    lockstep.Cursor
	// Emit is lent each event. Warn is told of what else a reader of them should know.
	Emit func(lockstep.Event) error
	Warn func(string)
}

// Run reads a source.
func (e Export) Run(ctx context.Context, files vfs.FS, path string) error {
	x := &exporter{Export: e, ctx: ctx, since: math.MinInt64, until: math.MaxInt64, last: e.After.Number}
	if !e.From.IsZero() {
		x.since = nanos(e.From)
	}
	if !e.To.IsZero() {
		x.until = nanos(e.To) - 1
	}
	var err error
	switch {
	case archive.Exists(files, path):
		err = x.fromArchive(files, path)
	case IsBackup(files, path):
		err = x.fromBackup(files, path)
	default:
		return fmt.Errorf("%s is neither a backup nor an archive", path)
	}
	if err == nil && !x.exists {
		return ErrNoStream
	}
	return err
}

// nanos is UnixNano for any year.
func nanos(t time.Time) int64 { return max(int64(t.Sub(time.Unix(0, 0))), math.MinInt64+1) }

type exporter struct {
	Export
	ctx          context.Context
	since, until int64
	incarnation  lockstep.Incarnation
	// last is the number of the latest event that is done with, or 0 if none is known.
	last   uint64
	exists bool
	// read has the last point that was read of each history in an archive.
	read map[lockstep.Incarnation]archive.Point
}

func (x *exporter) begin(incarnation lockstep.Incarnation) error {
	if x.After != (lockstep.Cursor{}) && x.After.Incarnation != uint64(incarnation) {
		return fmt.Errorf("the cursor is of history %016x, and the source's is %016x", x.After.Incarnation, incarnation)
	}
	x.incarnation = incarnation
	return nil
}

func (x *exporter) gap(through uint64) error {
	return &GapError{Oldest: lockstep.Cursor{Incarnation: uint64(x.incarnation), Number: through}}
}

func (x *exporter) Loss(e stream.Extent) error {
	if e.Name != x.Stream {
		return nil
	}
	x.exists = true
	if e.Gone > x.last && e.GoneTime >= x.since {
		return x.gap(e.Gone)
	}
	return nil
}

func (x *exporter) Chunk(name string, chunk []byte) error {
	c := stream.Peek(chunk)
	if name != x.Stream || c.Time < x.since || c.Time > x.until {
		return x.ctx.Err()
	}
	x.exists = true
	if (x.last > 0 || x.From.IsZero()) && c.Events.First > x.last+1 {
		return x.gap(c.Events.First - 1)
	}
	for c.Events.Count > 0 {
		if event := c.Next(x.incarnation); event.Cursor.Number > x.last {
			x.last = event.Cursor.Number
			if err := x.Emit(event); err != nil {
				return err
			}
		}
	}
	return nil
}

func (x *exporter) fromBackup(files vfs.FS, path string) (err error) {
	v, err := OpenSource(x.ctx, files, path, Selection{Cluster: x.Cluster})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, v.Close()) }()
	history, err := v.history()
	if err != nil {
		return err
	}
	if err := x.begin(history.Incarnation); err != nil {
		return err
	}
	r, err := backup.NewReader(io.NewSectionReader(v.backup.file, 0, math.MaxInt64))
	if err == nil {
		err = r.Images(nil)
	}
	if err == nil {
		_, err = r.Finish(&streamByStream{to: x})
	}
	return err
}

// streamByStream gives a backup's streams to a sink for an archive's.
type streamByStream struct {
	to   archive.EventSink
	name string
}

func (s *streamByStream) Stream(e stream.Extent) error {
	s.name = e.Name
	return s.to.Loss(e)
}

func (s *streamByStream) Chunk(chunk []byte) error { return s.to.Chunk(s.name, chunk) }

// fromArchive reads the history that the cluster was in at the end of the range, after what that has inherited from its ancestors.
func (x *exporter) fromArchive(files vfs.FS, path string) error {
	a, err := archive.Open(x.ctx, files, path, x.Cluster)
	if err != nil {
		return err
	}
	defer a.Close()
	h, err := a.Choose(x.ctx, x.To)
	if err != nil {
		return err
	}
	if err := x.begin(h.Incarnation); err != nil {
		return err
	}
	if end := h.End.To; h.BadEnd != nil && end.Time <= x.until {
		return h.BadEnd
	} else if end.Time < x.since || (end.Time < x.until && !x.To.IsZero()) {
		x.Warn(fmt.Sprintf("%s ends at %s, so it cannot tell of any later event", h, end.When().Format(time.RFC3339Nano)))
	}
	x.read = map[lockstep.Incarnation]archive.Point{}
	if err := x.readLineage(a, h, h.End.To); err != nil {
		return err
	}
	if err := x.warnOfDropped(a, h); err != nil || x.exists {
		return err
	}
	return x.lookForStream(h)
}

// warnOfDropped names each earlier history that has done something in the range which the chosen one has not inherited.
func (x *exporter) warnOfDropped(a *archive.Archive, chosen *archive.History) error {
	histories, err := a.Histories(x.ctx)
	for _, h := range histories {
		kept, inherited := x.read[h.Incarnation]
		if !inherited {
			kept.Time = h.Began().UnixNano()
		}
		end := h.End.To
		switch {
		case h.Incarnation >= chosen.Incarnation || kept.Time > x.until:
		case h.BadEnd != nil:
			x.Warn(fmt.Sprintf("%s may have dropped events of that time: %v", h, h.BadEnd))
		case end.Position > kept.Position && end.Time >= x.since:
			x.Warn(fmt.Sprintf("the cluster began a new history, and dropped what it had done from %s to %s; those events are in %s",
				kept.When().Format(time.RFC3339Nano), end.When().Format(time.RFC3339Nano), h))
		}
	}
	return err
}

// readLineage reads a history through a point.
func (x *exporter) readLineage(a *archive.Archive, h *archive.History, through archive.Point) error {
	r := archive.EventRange{Through: through.Position, Since: x.since, Until: x.until}
	if h.End.Until < h.End.To.Time {
		return fmt.Errorf("%s has yet to get the events from before its first entry", h)
	}
	parent, shared, err := x.parentOf(a, h, through.Position)
	if err != nil {
		return err
	}
	x.read[h.Incarnation] = through
	if parent == nil && h.Parent != 0 && x.since < h.Began().UnixNano() {
		x.Warn(fmt.Sprintf("before %s the cluster was in history %016x, of which this has only what was inherited", h.Began().Format(time.RFC3339Nano), h.Parent))
	} else if parent != nil {
		if err := x.readLineage(a, parent, shared); err != nil {
			return err
		}
		r.After, r.Since = shared.Position, max(r.Since, shared.Time)
	}
	if h.Pruned() && r.Since <= h.Start.Time && r.After < h.Start.Position {
		heads, err := x.headsAt(h, h.Start.Position)
		if err != nil {
			return err
		}
		if gone := heads[x.Stream]; gone > 0 {
			if err := x.Loss(stream.Extent{Name: x.Stream, Gone: gone, GoneTime: h.Start.Time}); err != nil {
				return err
			}
		}
	}
	return h.Events(x.ctx, r, x)
}

// parentOf returns the history before another, and the last point that they share, if the archive has that.
func (x *exporter) parentOf(a *archive.Archive, h *archive.History, through lockstep.Position) (*archive.History, archive.Point, error) {
	if h.Parent == 0 || h.Parent >= h.Incarnation || h.After == 0 {
		return nil, archive.Point{}, nil
	}
	parent, err := a.History(x.ctx, h.Parent)
	last := min(h.After, through)
	if errors.Is(err, archive.ErrNoHistory) || (err == nil && (parent.Start.Position > last || parent.End.Until < parent.End.To.Time)) {
		return nil, archive.Point{}, nil
	} else if err != nil {
		return nil, archive.Point{}, err
	}
	shared, err := parent.Locate(x.ctx, last, time.Time{})
	return parent, shared, err
}

func (x *exporter) headsAt(h *archive.History, position lockstep.Position) (map[string]uint64, error) {
	if position == 0 {
		return nil, nil
	}
	image, err := h.OpenImage(x.ctx, position)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	agent, err := LoadAgent(image)
	if err != nil {
		return nil, err
	}
	return agent.Heads, nil
}

// lookForStream tells a stream that was quiet in the range from one that has never been.
func (x *exporter) lookForStream(h *archive.History) error {
	images, err := h.Images(x.ctx)
	if err != nil {
		return err
	}
	newest := slices.Max(images)
	heads, err := x.headsAt(h, newest)
	x.exists = heads[x.Stream] > 0
	if err != nil || x.exists {
		return err
	}
	r := archive.EventRange{After: newest, Through: h.End.To.Position, Since: math.MinInt64, Until: math.MaxInt64}
	return h.Events(x.ctx, r, sighting{x})
}

type sighting struct{ *exporter }

func (s sighting) Loss(e stream.Extent) error { return s.Chunk(e.Name, nil) }

func (s sighting) Chunk(name string, _ []byte) error {
	s.exists = s.exists || name == s.Stream
	return nil
}
