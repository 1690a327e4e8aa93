package log

import (
	"bytes"
	"fmt"
	"math"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
)

// The first write to any part of a file also commits the file system's journal. So a frame of up to
// smallFrameBytes that reaches such a part brings up to zeroAheadBytes of zeros with it, for the next
// frames to overwrite. For larger frames, writing everything twice costs more than the journal does.
const (
	smallFrameBytes = 32 << 10
	zeroAheadBytes  = 256 << 10
)

// writer is the appending end of the log, guarded by Log.writeMu.
type writer struct {
	active  *file
	offset  int64 // where the next frame goes
	pages   pages
	failure error

	standby   *file // the next segment, once it is durable
	preparing bool
	prepared  chan preparation
}

// Append stores a step with one durable write, and then makes it visible. Where the system allows, only the
// goroutine waits for the disk, and its thread goes on to other work.
//
// It refuses, changing nothing, a step that leaves a gap or would replace a committed entry. After
// an I/O error the step may or may not be on disk, and the log refuses every further Append.
func (l *Log) Append(step Step) error {
	if safeguard.Removed(safeguard.CommitBound) {
		defer l.Commit(0) // this wakes the reader
	}
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	w := &l.writer
	if w.failure != nil {
		return w.failure
	}
	h, marker, err := l.admit(&step)
	if err != nil {
		return err
	}
	if err := l.write(h, marker, step.Entries); err != nil {
		w.failure = err
		return err
	}
	return nil
}

// admit checks a step, and returns its frame's header and the marker in force after it.
func (l *Log) admit(step *Step) (frameHeader, Marker, error) {
	l.mu.Lock()
	h := frameHeader{state: step.State, start: l.index.end, epoch: l.epoch}
	marker, floor := l.marker, l.segmentsStart()
	if !l.writer.active.hasState {
		h.flags |= flagMarker
	}
	l.mu.Unlock()
	commit := l.CommitPosition()

	if m := step.Marker; m.Index > marker.Index {
		h.flags |= flagMarker
		marker = Marker{Index: m.Index, Term: m.Term, Data: clip(bytes.Clone(m.Data))}
		if step.Install {
			if m.Index < commit || m.Index > math.MaxInt64 {
				return h, marker, fmt.Errorf("log: cannot install a snapshot at %d with the commit position at %d", m.Index, commit)
			}
			h.epoch, h.start, floor = m.Index, m.Index+1, m.Index+1
		}
	}
	if h.flags&flagMarker != 0 {
		h.bodySize = recordSize(marker.Data)
	}

	if len(step.Entries) > 0 {
		start := step.Entries[0].Index
		switch {
		case start > h.start:
			return h, marker, fmt.Errorf("log: entry %d would leave a gap after %d", start, h.start-1)
		case start < h.start && start <= commit:
			return h, marker, fmt.Errorf("log: cannot supersede entry %d: the commit position is %d", start, commit)
		case start < floor:
			return h, marker, fmt.Errorf("log: cannot supersede entry %d: all below %d is settled", start, floor)
		}
		h.start = start
	}
	for i := range step.Entries {
		e := &step.Entries[i]
		if want := h.start + lockstep.Position(i); e.Index != want {
			return h, marker, fmt.Errorf("log: a step has entry %d where %d belongs", e.Index, want)
		}
		h.bodySize += recordSize(e.Data)
	}
	if h.bodySize > maxBodySize {
		return h, marker, fmt.Errorf("log: a step of %d bytes is over the limit of %d", h.bodySize, maxBodySize)
	}
	return h, marker, nil
}

func (l *Log) write(h frameHeader, marker Marker, entries []Entry) error {
	w := &l.writer
	f, offset := w.active, w.offset
	last, err := l.endsSegment(offset + h.size())
	if err != nil {
		return err
	}
	if last {
		h.flags |= flagLast
	}

	if h.size() >= largeFrameBytes {
		w.pages.useHugePages()
	}
	b, err := w.pages.from(f, offset, l.writeSize(h.size()))
	if err != nil {
		return err
	}
	n := int64(headerSize)
	if h.flags&flagMarker != 0 {
		n += putRecord(b[n:], &Entry{Index: marker.Index, Term: marker.Term, Data: marker.Data}, f.salt, offset+n)
	}
	at := offset + n
	for i := range entries {
		n += putRecord(b[n:], &entries[i], f.salt, offset+n)
	}
	h.put(b, f.salt, offset)
	if err := w.pages.writeDurably(f, offset+h.size()); err != nil {
		return err
	}
	w.offset += h.size()
	if last {
		f.useCache()
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.beginFrame(f, h, marker)
	l.end = End{f.number, w.offset}
	for i := range entries {
		at = l.index.push(&entries[i], at)
		l.cache.push(&entries[i])
	}
	f.end = l.index.end
	if last {
		w.active, w.offset, w.standby = w.standby, headerSize, nil
		w.active.end = f.end
		l.segments = append(l.segments, w.active)
	}
	return nil
}

// writeSize is how much to write from the start of a frame, up to a page boundary.
func (l *Log) writeSize(frameSize int64) int64 {
	w := &l.writer
	end := w.offset + frameSize
	if end > w.active.written && frameSize <= smallFrameBytes {
		end = max(end, min(end+min(end, zeroAheadBytes), l.segmentBytes))
	}
	return roundUp(end, pageSize) - w.offset
}

// seal writes an empty frame, after which damage to any earlier frame cannot pass for a torn write.
func (l *Log) seal() error {
	w := &l.writer
	b, err := w.pages.from(w.active, w.offset, roundUp(w.offset+headerSize, pageSize)-w.offset)
	if err != nil {
		return err
	}
	frameHeader{flags: flagSeal}.put(b, w.active.salt, w.offset)
	// A seal vouches for all before it, so it syncs the whole file. A log that takes no step then never sets up its queue.
	w.active.synced = false
	if err := w.pages.writeDurably(w.active, w.offset+headerSize); err != nil {
		return err
	}
	w.offset += headerSize
	return nil
}

// beginFrame applies all of a durable frame but its entries, and leaves the index ending at
// h.start. Append and recovery share it, so that they cannot disagree. The caller holds mu.
func (l *Log) beginFrame(f *file, h frameHeader, marker Marker) {
	l.state, l.marker, f.hasState = h.state, marker, true
	switch {
	case h.epoch != l.epoch || h.start < l.segmentsStart():
		// The second case is a frame that supersedes entries whose segment has been trimmed.
		l.epoch = h.epoch
		l.index = index{first: h.start, end: h.start}
		l.cache.dropFrom(0)
		l.dropped, l.tails = append(l.dropped, l.tails...), nil
		for _, s := range l.segments {
			s.end = h.start
		}
		l.generation.Add(1)
	case h.start < l.index.end:
		l.index.dropFrom(h.start)
		l.cache.dropFrom(h.start)
		for _, s := range l.segments {
			s.end = min(s.end, h.start)
		}
		l.generation.Add(1)
	}
}

// segmentsStart is the lowest position that is not in a tail. The caller holds mu.
func (l *Log) segmentsStart() lockstep.Position {
	if n := len(l.tails); n > 0 {
		return l.tails[n-1].end
	}
	return l.index.first
}
