package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// maxFindings bounds the damage and the losses that are listed for one history.
const maxFindings = 100

// Report is what a check has found in one history.
type Report struct {
	lockstep.History
	// It has the entries after From, through To. Since and Until are the cluster times of the first that has one, and of the last.
	From     lockstep.Position `json:"from"`
	To       lockstep.Position `json:"to"`
	Since    time.Time         `json:"since,omitzero"`
	Until    time.Time         `json:"until,omitzero"`
	Segments int               `json:"segments"`
	Images   int               `json:"images"`
	Streams  int               `json:"streams"`
	Events   uint64            `json:"events"`
	// Bytes is the size of the segments, and RawBytes what they hold.
	Bytes    int64 `json:"bytes"`
	RawBytes int64 `json:"raw_bytes"`
	// Losses are events that the cluster no longer had when their turn came.
	Losses []string `json:"losses,omitempty"`
	Damage []string `json:"damage,omitempty"`

	// first is the earliest of the Damage.
	first error
}

// note keeps damage, and returns any other error.
func (r *Report) note(err error) error {
	if !errors.Is(err, ErrDamaged) {
		return err
	}
	r.first = cmp.Or(r.first, err)
	if len(r.Damage) < maxFindings {
		r.Damage = append(r.Damage, err.Error())
	}
	return nil
}

// Verify reads every object of the history that the location names, or of all. An error is a failure to do so, and no damage.
func (a *Archive) Verify(ctx context.Context) (reports []Report, _ error) {
	found, err := a.incarnations(ctx)
	if err != nil {
		return nil, err
	}
	l, err := a.label(ctx)
	if err != nil {
		return nil, err
	}
	// The first history's parent may never have been here. Any other's was.
	expected := []lockstep.Incarnation{l.First}
	if a.Location.History != 0 {
		found = []lockstep.Incarnation{a.Location.History}
	}
	var pruned []lockstep.Incarnation
	for _, i := range found {
		r := Report{History: lockstep.History{Incarnation: i}}
		err := a.verify(ctx, &r)
		if errors.Is(err, ErrNoHistory) && a.Location.History == 0 {
			if errors.Is(err, errPruned) {
				pruned = append(pruned, i)
			}
			continue
		} else if err := r.note(err); err != nil {
			return nil, err
		}
		reports = append(reports, r)
		if r.Parent != 0 && i != l.First {
			expected = append(expected, r.Parent)
		}
	}
	for _, i := range expected {
		if a.Location.History == 0 && !slices.Contains(pruned, i) && !slices.ContainsFunc(reports, func(r Report) bool { return r.Incarnation == i }) {
			r := Report{History: lockstep.History{Incarnation: i}}
			_ = r.note(a.damaged(historyFolder(i), "is missing, unless the cluster is only now beginning it"))
			reports = append(reports, r)
		}
	}
	slices.SortFunc(reports, func(a, b Report) int { return cmp.Compare(a.Incarnation, b.Incarnation) })
	return reports, nil
}

func (a *Archive) verify(ctx context.Context, r *Report) error {
	// In this order, since an image is added only after the entries up to it.
	images, err := a.numbers(ctx, historyFolder(r.Incarnation)+"/images")
	if err != nil {
		return err
	}
	h, err := a.History(ctx, r.Incarnation)
	if err != nil {
		return err
	} else if h.Cluster != a.Cluster {
		return a.damaged(h.name("origin"), "is that of cluster %+q, and the archive is that of %+q", h.Cluster, a.Cluster)
	}
	r.History, r.From, r.To = h.History, h.Start.Position, h.End.To.Position
	if n := len(images); h.BadEnd != nil {
		_ = r.note(h.BadEnd)
	} else if n > 0 && lockstep.Position(images[n-1]) > r.To {
		_ = r.note(a.damaged(h.segmentName(h.End.Number+1), "is missing: the log ends at %d, and there is an image at %d", r.To, images[n-1]))
	}
	if err := h.verifySegments(ctx, r); err != nil {
		return err
	}
	positions, err := h.Images(ctx)
	for _, position := range positions {
		if position > 0 && err == nil {
			r.Images++
			err = r.note(h.VerifyImage(ctx, position))
		}
	}
	return err
}

func (h *History) verifySegments(ctx context.Context, r *Report) error {
	c := h.newCursor(ctx, h.first, h.End.Number, logPart, eventsPart)
	defer c.close()
	count := &eventCount{report: r, last: map[string]uint64{}, whole: !h.Pruned()}
	passed := func(p Point) {
		if p.Time != 0 && p.Position >= r.From && r.Since.IsZero() {
			r.Since = p.When()
		}
		if p.Time != 0 {
			r.Until = p.When()
		}
	}
	passed(h.Start)
	for s := c.advance(); s != nil; s = c.advance() {
		err := s.err
		if err == nil && s.Number == h.first && s.From.Position > h.Start.Position {
			err = s.damaged("starts after entry %d, and the history after %d", s.From.Position, h.Start.Position)
		}
		if err == nil {
			count.segment = s
			err = errors.Join(s.walk(passed), s.events(count))
		}
		if err != nil {
			count.whole = false
			clear(count.last)
		}
		if err := r.note(err); err != nil {
			return err
		}
		r.Segments, r.Streams = r.Segments+1, max(r.Streams, len(count.last))
		r.Bytes, r.RawBytes = r.Bytes+s.Bytes(), r.RawBytes+s.Parts[logPart].RawBytes+s.Parts[eventsPart].RawBytes
	}
	return nil
}

// eventCount checks that each stream's numbers run on, but for losses that are on record.
type eventCount struct {
	report  *Report
	segment *fetched
	// last has each stream's latest number that is accounted for. If whole is set, a stream that it lacks must start at 1.
	last  map[string]uint64
	whole bool
}

func (c *eventCount) Loss(e stream.Extent) error {
	if r := c.report; e.Gone > c.last[e.Name] {
		c.last[e.Name] = e.Gone
		if len(r.Losses) < maxFindings {
			r.Losses = append(r.Losses, fmt.Sprintf("stream %+q lacks events up to number %d, from %s or before",
				e.Name, e.Gone, time.Unix(0, e.GoneTime).UTC().Format(time.RFC3339Nano)))
		}
	}
	return nil
}

func (c *eventCount) Chunk(name string, chunk []byte) error {
	events := stream.Peek(chunk)
	last, known := c.last[name]
	if (known || c.whole) && events.Events.First > last+1 {
		return c.segment.damaged("goes on with event %d of stream %+q, after event %d", events.Events.First, name, last)
	}
	c.last[name] = max(last, events.Last())
	c.report.Events += uint64(events.Events.Count)
	return nil
}
