package archiver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/archive"
)

// segmentWriter follows the archive's chain of segments, and adds to it. It belongs to one goroutine.
type segmentWriter struct {
	*Archiver
	reader  *engine.Reader
	builder segmentBuilder

	// history is nil until it is found, and once it has turned out not to be as it was seen. proven says that its End is known to be this member's own.
	history *archive.History
	proven  bool
	// writes says that this member has written the last segment, and so goes on without waiting for others.
	writes bool
	// waitingSince is when the archive last moved, or had everything.
	waitingSince, lookedAt time.Time
	// The member has been leaving the next write to one that has more, from yieldingSince, unless that is zero, to yieldedAt.
	yieldingSince, yieldedAt time.Time

	memory, stored memory
	storedAt       time.Time
}

func newSegmentWriter(a *Archiver) *segmentWriter {
	w := &segmentWriter{Archiver: a, reader: engine.NewReader(a.config.Log), waitingSince: time.Now()}
	_, _ = a.config.Records.Get(memoryKey, &w.stored) // the store has verified what remember wrote
	if w.stored.Location == a.config.Archive.Location.Path {
		w.memory = w.stored
	}
	return w
}

// step does what is due. As the last before a stop, it writes all that is confirmed.
func (w *segmentWriter) step(ctx context.Context, last bool) error {
	state := w.config.State()
	if w.history != nil && w.history.Incarnation != state.History.Incarnation {
		w.history, w.writes, w.waitingSince = nil, false, time.Now()
		w.see(nil, false)
	}
	// A member that replays its log may pass through earlier histories.
	known := state.History.Incarnation != 0 && state.History.Incarnation >= w.memory.Incarnation
	switch {
	case !known && last:
		return nil
	case !known, !last && !w.isDue(state):
		return errNotDue
	}
	w.lookedAt = time.Now()
	err := w.advance(ctx, state, last)
	if err != nil {
		// What was seen stays good while the archive is only out of reach.
		if errors.Is(err, archive.ErrDamaged) || errors.Is(err, errEmptied) || errors.Is(err, errForked) {
			w.history = nil
			w.see(nil, false)
		}
		// No other member may have had a chance meanwhile.
		w.yieldingSince = time.Time{}
	}
	return err
}

func (w *segmentWriter) isDue(state State) bool {
	switch {
	case w.history == nil:
		return time.Since(w.lookedAt) >= 2*lookInterval
	case time.Since(w.yieldedAt) < lookInterval:
		return false
	case !w.isBehind(state):
		w.waitingSince = time.Now()
		return time.Since(w.lookedAt) >= idleInterval
	}
	return w.mayWrite(state) || (!w.writes && time.Since(w.lookedAt) >= lookInterval)
}

func (w *segmentWriter) isBehind(state State) bool {
	end := w.history.End
	return !w.proven || end.To.Position < state.Confirmed || end.Until < end.To.Time
}

func (w *segmentWriter) mayWrite(state State) bool {
	end, waited := w.history.End, time.Since(w.waitingSince)
	switch {
	case !w.proven || !state.CaughtUp || !w.isBehind(state):
		return false
	case !state.Leads && !w.writes:
		return waited >= patience
	}
	return waited >= segmentAge || w.builder.wasFull || end.Until < end.To.Time || w.config.Log.Bytes(end.To.Position, state.Confirmed) >= segmentBytes
}

func (w *segmentWriter) advance(ctx context.Context, state State, last bool) error {
	if w.history == nil {
		if err := w.attach(ctx, state, last); err != nil || w.history == nil {
			return err
		}
	}
	for {
		if err := w.follow(ctx, state); err != nil || !w.proven {
			return err
		}
		if err := w.check(ctx, last); err != nil {
			return err
		}
		if due := w.mayWrite(state) || (last && state.CaughtUp && w.isBehind(state)); !due {
			return nil
		}
		switch err := w.write(ctx, state, last); {
		case errors.Is(err, errYields):
			return nil
		case errors.Is(err, fs.ErrExist):
			w.writes, w.waitingSince, w.builder.wasFull = false, time.Now(), false
			// The other's segment may reach beyond this member's entries.
			if err := w.follow(ctx, state); err != nil {
				return err
			}
			return w.check(ctx, last)
		case err != nil:
			return err
		}
		w.writes, w.waitingSince = true, time.Now()
		w.health.note(segmentsTask, nil) // catching up may take long
	}
}

// follow passes over the segments that others have written, as far as this member has confirmed their entries.
func (w *segmentWriter) follow(ctx context.Context, state State) (err error) {
	if !w.proven {
		w.proven, err = w.prove(w.history.End, state)
		if err != nil || !w.proven {
			return err
		}
	}
	for w.isBehind(state) {
		bounded, cancel := withTimeFor(ctx, 0)
		next, found, err := w.history.Next(bounded)
		cancel()
		if err != nil || !found {
			return err
		}
		w.writes, w.waitingSince, w.builder.wasFull = false, time.Now(), false
		if proven, err := w.prove(next, state); err != nil || !proven {
			return err
		}
		w.history.End, w.yieldingSince = next, time.Time{}
	}
	return nil
}

// prove compares a segment with this member's log. It returns false if the member has yet to get that far.
func (w *segmentWriter) prove(s archive.Segment, state State) (bool, error) {
	_, logEnd := w.config.Log.Range()
	switch {
	case state.Leads && state.CaughtUp && s.To.Position > logEnd:
		return false, fmt.Errorf("%s reaches to entry %d, and the log to %d: %w", w.history, s.To.Position, logEnd, errForked)
	case s.To.Position > state.Confirmed:
		return false, nil
	case s.Proof.Position == 0:
		return true, nil
	}
	entry, held, err := w.reader.Read(s.Proof.Position)
	if err == nil && held && archive.ProofOf(s.Proof.Position, entry) != s.Proof {
		err = fmt.Errorf("entry %d of %s: %w", s.Proof.Position, w.history, errForked)
	}
	return err == nil, err
}

// check comes after every write and before the next, so that nothing is trimmed for what has gone to an archive that was swapped.
func (w *segmentWriter) check(ctx context.Context, last bool) error {
	bounded, cancel := withTimeFor(ctx, 0)
	defer cancel()
	if err := w.history.Check(bounded); err != nil {
		return err
	}
	if err := w.remember(last); err != nil {
		return err
	}
	w.see(w.history, w.writes)
	return nil
}

var errYields = errors.New("another member has more of the events")

func (w *segmentWriter) write(ctx context.Context, state State, last bool) error {
	c := w.config
	s, err := w.builder.build(w.reader, c.Streams, w.history.End, state.Confirmed)
	if err != nil {
		return err
	}
	gone := w.builder.gone
	if gone > 0 && w.yields(ctx, w.builder.since, last, func(theirs holdings) bool { return theirs.Gone < gone }) {
		return errYields
	}
	s.Member, s.Voters = c.Identity.Member, state.Voters
	for _, q := range c.Quarantine {
		if q.Position <= s.To.Position {
			s.Quarantine = append(s.Quarantine, q)
		}
	}
	bounded, cancel := withTimeFor(ctx, w.builder.rawBytes())
	defer cancel()
	if err := w.history.Append(bounded, s, &w.builder.Builder); err != nil {
		return err
	}
	if gone == 0 {
		w.yieldingSince = time.Time{}
	} else if s.To.Position > w.history.Base.Position {
		w.health.logger.Warn("some events were gone before they could be archived; the archive records that", "through_position", s.To.Position)
	}
	return nil
}
