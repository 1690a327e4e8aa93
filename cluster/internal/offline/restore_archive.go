package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// mostEventBytes is what a node keeps of its streams by default, if its disk has the room.
const mostEventBytes = 64 << 30

// fromArchive reads an archive as a backup of the newest image before the end, and the entries after it. The nodes publish those
// entries' events again. Earlier events come apart from that backup, since an archive does not have them in the order of the streams.
func (r *restorer) fromArchive(ctx context.Context) (RestoreReport, error) {
	o, location := r.options, archive.ParseLocation(r.path)
	cluster := o.Nodes[0].Cluster
	if location.History != 0 {
		cluster = ""
	}
	a, err := archive.Open(ctx, r.files, r.path, cluster)
	if errors.Is(err, archive.ErrForeign) {
		return RestoreReport{}, fmt.Errorf("%w; to make a cluster of another name from it, add #HISTORY as \"lockstep archive verify\" shows it", err)
	} else if err != nil {
		return RestoreReport{}, err
	}
	defer a.Close()
	r.path = location.String()
	h, err := a.Choose(ctx, o.Until)
	if err != nil {
		return RestoreReport{}, err
	}
	source, err := r.cutArchive(ctx, h)
	if err != nil {
		return RestoreReport{}, err
	}
	last, err := h.SegmentOf(ctx, source.Last)
	if err != nil {
		return RestoreReport{}, err
	}
	entries := h.NewLogReader(ctx, last)
	defer entries.Close()
	source.Entry, source.Member, source.Voters, source.Quarantine = entries.Read, last.Member, last.Voters, last.Quarantine
	r.open = func() (io.ReadCloser, error) { return pipeBackup(source), nil }
	r.events = &archivedEvents{ctx: ctx, history: h, maxAge: o.EventAge, maxBytes: cmp.Or(o.EventBytes, r.roomForEvents())}
	return r.run(ctx)
}

func (r *restorer) cutArchive(ctx context.Context, h *archive.History) (s backup.Source, _ error) {
	o := r.options
	end, err := h.Locate(ctx, o.To, o.Until)
	switch {
	case err != nil:
		return s, err
	case o.To > h.End.To.Position:
		return s, fmt.Errorf("%s reaches to position %d, and %d is asked for", h, h.End.To.Position, o.To)
	case end.Time == 0:
		return s, fmt.Errorf("%s has nothing from so early", h)
	case end != h.End.To:
		r.report.Warnings = append(r.report.Warnings, fmt.Sprintf("the archive goes on to position %d, cluster time %s; that stays in %s",
			h.End.To.Position, h.End.To.When().Format(time.RFC3339Nano), h))
	}
	r.options.To = 0 // the source ends there, or sooner for Until
	images, err := h.Images(ctx)
	if err != nil {
		return s, err
	}
	s.Manifest = lockstep.Manifest{
		Cluster: h.Cluster, Incarnation: h.ClusterID, Inherited: h.Inherited, Term: end.Term,
		From: archive.NewestThrough(images, end.Position), Last: end.Position, Committed: end.Position,
	}
	s.Image = func(image lockstep.BackupImage, to io.Writer) error { return h.CopyImage(ctx, image.Position, to) }
	s.Streams = func(stream.Sink) error { return nil }
	if s.From > 0 {
		image, err := h.Image(ctx, s.From)
		s.Images = append(s.Images, image)
		return s, err
	}
	return s, nil
}

// roomForEvents gives all the directories together half of the fullest disk.
func (r *restorer) roomForEvents() int64 {
	room := int64(mostEventBytes)
	for _, node := range r.options.Nodes {
		dir := node.Layout.Root
		for _, err := r.files.Stat(dir); err != nil && dir != r.files.PathDir(dir); _, err = r.files.Stat(dir) {
			dir = r.files.PathDir(dir)
		}
		room = min(room, disk.Free(r.files, dir)/2/int64(len(r.options.Nodes)))
	}
	return room
}

// archivedEvents are those through an image, as far back as a node would keep them.
type archivedEvents struct {
	ctx      context.Context
	history  *archive.History
	maxAge   time.Duration
	maxBytes int64
	base     imageState
}

// copyTo returns how many events it has given to the sink, which must allow a stream to come again.
func (e *archivedEvents) copyTo(to stream.Sink) (uint64, error) {
	if e.base.Applied == 0 {
		return 0, nil
	}
	h := e.history
	since, err := h.EventsFit(e.ctx, e.base.Applied, e.maxBytes)
	if err != nil {
		return 0, err
	}
	c := &eventCopy{to: to, base: e.base, streams: map[string]*copiedStream{}}
	since = max(since, e.base.Time-int64(e.maxAge))
	c.cutTime = since - 1
	if h.Pruned() {
		c.cutTime = max(c.cutTime, h.Start.Time)
	}
	if h.End.Until < h.End.To.Time {
		c.cutTime = e.base.Time // the archive has yet to get the latest
	}
	if err := h.Events(e.ctx, archive.EventRange{Through: e.base.Applied, Since: since, Until: math.MaxInt64}, c); err != nil {
		return 0, err
	}
	for name, last := range e.base.heads {
		if err := c.skipTo(name, last); err != nil {
			return 0, err
		}
	}
	return c.count, nil
}

// eventCopy tells its sink that whatever does not come has been trimmed.
type eventCopy struct {
	to   stream.Sink
	base imageState
	// cutTime is no earlier than any event that is left out, but for losses.
	cutTime int64
	streams map[string]*copiedStream
	count   uint64
}

type copiedStream struct {
	stream.Extent
	// reached is the last number that has come or been skipped.
	reached uint64
}

func (c *eventCopy) stream(name string) *copiedStream {
	if c.streams[name] == nil {
		c.streams[name] = &copiedStream{Extent: stream.Extent{Name: name, Last: c.base.heads[name], GoneTime: c.cutTime}}
	}
	return c.streams[name]
}

func (c *eventCopy) skipTo(name string, number uint64) error {
	s := c.stream(name)
	if number > s.reached {
		s.Gone, s.reached = number, number
	}
	return c.to.Stream(s.Extent)
}

func (c *eventCopy) Loss(e stream.Extent) error {
	s := c.stream(e.Name)
	s.GoneTime = max(s.GoneTime, e.GoneTime)
	return nil
}

func (c *eventCopy) Chunk(name string, chunk []byte) error {
	events := stream.Peek(chunk)
	if err := c.skipTo(name, events.Events.First-1); err != nil {
		return err
	}
	c.stream(name).reached, c.count = events.Last(), c.count+uint64(events.Events.Count)
	return c.to.Chunk(chunk)
}

// noSink is for a pass that only checks.
type noSink struct{}

func (noSink) Stream(stream.Extent) error { return nil }
func (noSink) Chunk([]byte) error         { return nil }
