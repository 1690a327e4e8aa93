package archiver

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
)

const (
	// A segment is full with maxLogBytes or maxEntries, or at the first change of time after maxEventBytes.
	maxLogBytes   = 4 * segmentBytes
	maxEntries    = 1 << 16
	maxEventBytes = 32 << 20
)

// segmentBuilder makes segments from a member's log and streams.
type segmentBuilder struct {
	archive.Builder
	// wasFull says that the last segment had no room for all.
	wasFull bool
	// gone is as in holdings, for that segment's events, which are those from since on.
	gone  uint64
	since int64

	// The events decide where a segment ends, so the entries wait here.
	entries []heldEntry
	data    []byte
	scratch batch.Batch
}

type heldEntry struct {
	term       lockstep.Term
	start, end int
	after      archive.Point
}

func (b *segmentBuilder) rawBytes() int64 { return int64(len(b.data)) + b.EventBytes() }

// build makes the segment that follows another. Until the events from before the history's first entry are all archived, it has only those.
func (b *segmentBuilder) build(log *engine.Reader, streams *streamstore.Store, before archive.Segment, last lockstep.Position) (archive.Segment, error) {
	b.Reset()
	b.entries, b.data, b.wasFull = b.entries[:0], b.data[:0], false
	s := archive.Segment{To: before.To}
	wanted := archive.EventRange{Since: before.Until + 1}
	if before.Until >= before.To.Time {
		if err := b.holdEntries(log, before.To, last); err != nil {
			return s, err
		}
		s.To, wanted = b.entries[len(b.entries)-1].after, archive.EventRange{After: before.To.Position, Since: before.Until}
	}
	wanted.Through, wanted.Until = s.To.Position, s.To.Time
	var err error
	if s.Until, err = b.addEvents(streams, wanted); err != nil {
		return s, err
	}
	b.entries = slices.DeleteFunc(b.entries, func(e heldEntry) bool { return e.after.Time > s.Until })
	var proof heldEntry
	for _, e := range b.entries {
		b.AddEntry(b.entry(e))
		s.To = e.after
		if e.end > e.start || proof.end == proof.start {
			proof = e
		}
	}
	if len(b.entries) > 0 {
		s.Proof = archive.ProofOf(proof.after.Position, b.entry(proof))
	}
	return s, nil
}

func (b *segmentBuilder) entry(e heldEntry) control.Entry {
	return control.Entry{Term: e.term, Data: b.data[e.start:e.end]}
}

func (b *segmentBuilder) holdEntries(log *engine.Reader, point archive.Point, last lockstep.Position) error {
	for point.Position < last && len(b.data) < maxLogBytes && len(b.entries) < maxEntries {
		entry, held, err := log.Read(point.Position + 1)
		if err != nil {
			return err
		} else if !held {
			return fmt.Errorf("this member no longer has entry %d, so %w", point.Position+1, errLacking)
		}
		if point, err = point.After(entry, &b.scratch); err != nil {
			return err
		}
		b.data = append(b.data, entry.Data...)
		b.entries = append(b.entries, heldEntry{term: entry.Term, start: len(b.data) - len(entry.Data), end: len(b.data), after: point})
	}
	b.wasFull = point.Position < last
	return nil
}

// addEvents returns the time through which it has added them all.
func (b *segmentBuilder) addEvents(streams *streamstore.Store, wanted archive.EventRange) (until int64, err error) {
	// A writer that is behind cannot wait for the streams' next commit.
	settle := streams.AwaitCommit
	if b.wasFull || len(b.entries) == 0 {
		settle = streams.Sync
	}
	if err := settle(); err != nil {
		return 0, err
	}
	view, err := streams.DurableView()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, view.Close()) }()
	gone, err := view.GoneSince(wanted.Since)
	if err != nil {
		return 0, err
	}
	b.gone, b.since, until = 0, wanted.Since, wanted.Until
	for _, extent := range gone {
		b.gone += extent.Gone
		b.AddLoss(extent)
	}
	var latest int64
	err = view.Between(wanted.Since, wanted.Until, func(name string, chunk []byte) bool {
		c := stream.Peek(chunk)
		switch {
		case c.Entry <= wanted.After || c.Entry > wanted.Through:
		case latest != 0 && c.Time > latest && b.EventBytes() >= maxEventBytes:
			until, b.wasFull = latest, true
			return false
		default:
			latest = c.Time
			b.AddChunk(name, chunk)
		}
		return true
	})
	return until, err
}
