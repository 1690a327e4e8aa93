package archive

import (
	"context"
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// SegmentOf returns the header of the segment that holds an entry, or the last if none does.
func (h *History) SegmentOf(ctx context.Context, position lockstep.Position) (Segment, error) {
	if position >= h.End.To.Position {
		return h.End, nil
	}
	number, err := h.search(ctx, func(s Segment) bool { return s.To.Position >= position })
	if err != nil {
		return Segment{}, err
	}
	return h.Segment(ctx, number)
}

// LogReader reads entries, fastest in order. It belongs to one goroutine.
type LogReader struct {
	history *History
	ctx     context.Context
	last    Segment

	cursor *cursor
	// entries are those after from.
	from    lockstep.Position
	entries []control.Entry
}

// NewLogReader fetches nothing beyond a segment.
func (h *History) NewLogReader(ctx context.Context, last Segment) *LogReader {
	return &LogReader{history: h, ctx: ctx, last: last}
}

// Read returns an entry, which must not be changed.
func (r *LogReader) Read(position lockstep.Position) (control.Entry, error) {
	h, end := r.history, r.from+lockstep.Position(len(r.entries))
	switch {
	case position <= h.Start.Position || position > r.last.To.Position:
		return control.Entry{}, fmt.Errorf("entries %d to %d of %s are open, and not %d", h.Start.Position+1, r.last.To.Position, h, position)
	case position > r.from && position <= end:
		return r.entries[position-r.from-1], nil
	case r.cursor == nil || position != end+1:
		r.Close()
		s, err := h.SegmentOf(r.ctx, position)
		if err != nil {
			return control.Entry{}, err
		}
		r.cursor = h.newCursor(r.ctx, s.Number, r.last.Number, logPart)
	}
	if err := r.load(position); err != nil {
		r.Close()
		return control.Entry{}, err
	}
	return r.entries[position-r.from-1], nil
}

func (r *LogReader) load(position lockstep.Position) (err error) {
	s := r.cursor.advance()
	switch {
	case s == nil:
		return r.history.archive.damaged(r.history.name("log"), "lacks entry %d", position)
	case s.err != nil:
		return s.err
	case position <= s.From.Position || position > s.To.Position:
		return s.damaged("stands where entry %d belongs", position)
	}
	r.from = s.From.Position
	r.entries, err = s.entries()
	return err
}

// Close ends the fetching. A Read begins it again.
func (r *LogReader) Close() {
	if r.cursor != nil {
		r.cursor.close()
	}
	r.cursor, r.entries = nil, nil
}

// EventRange selects the events of the entries after After through Through, with times from Since through Until.
type EventRange struct {
	After, Through lockstep.Position
	Since, Until   int64
}

// Events gives a sink the events in a range, and the losses that may concern it. It says nothing of what has been pruned.
func (h *History) Events(ctx context.Context, r EventRange, to EventSink) error {
	if h.Pruned() {
		r.After = max(r.After, h.Start.Position)
	}
	first, err := h.search(ctx, func(s Segment) bool { return s.Until >= r.Since && s.To.Position > r.After })
	if err != nil {
		return err
	}
	last, err := h.search(ctx, func(s Segment) bool {
		return s.Until > r.Until || (s.To.Position >= r.Through && s.Until >= s.To.Time)
	})
	if err != nil {
		return err
	}
	return h.each(ctx, first, min(last, h.End.Number), func(s *fetched) error { return s.events(rangeFilter{r, to}) }, eventsPart)
}

type rangeFilter struct {
	EventRange
	to EventSink
}

func (f rangeFilter) Loss(e stream.Extent) error {
	if e.GoneTime < f.Since {
		return nil
	}
	return f.to.Loss(e)
}

func (f rangeFilter) Chunk(name string, chunk []byte) error {
	if c := stream.Peek(chunk); c.Entry <= f.After || c.Entry > f.Through || c.Time < f.Since || c.Time > f.Until {
		return nil
	}
	return f.to.Chunk(name, chunk)
}

// EventsFit returns a time from which the events through an entry take about so many bytes at most.
func (h *History) EventsFit(ctx context.Context, through lockstep.Position, bytes int64) (since int64, _ error) {
	end, err := h.SegmentOf(ctx, through+1)
	if err != nil || end.Number == 0 {
		return end.Until, err
	}
	number, err := h.search(ctx, func(s Segment) bool { return end.EventBytes-s.EventBytes+s.Parts[eventsPart].RawBytes <= bytes })
	if err != nil {
		return 0, err
	}
	s, err := h.Segment(ctx, min(number, end.Number))
	return s.Since, err
}
