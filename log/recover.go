package log

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// Open recovers the log in o.Dir. A missing log is an error, never an empty one. So is damage, unless the
// marker covers it; see Skipped. If Open fails for damage, it has changed nothing on disk.
func Open(o Options) (*Log, error) {
	o, err := o.withDefaults()
	if err != nil {
		return nil, err
	}
	found, err := newLog(o).dir.list()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, disk.Lostf("log: %s is missing: %w", o.Dir, fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	r, err := recoverSegments(o, found[segmentSuffix])
	if err != nil {
		return nil, err
	}
	err = r.expectEnd(o.Reached)
	if err == nil {
		err = r.loadTails(found[tailSuffix])
	}
	if err == nil {
		err = r.finish(found)
	}
	if err != nil {
		return nil, errors.Join(err, r.closeFiles())
	}
	return r.Log, nil
}

// recoverSegments starts again after each damaged or missing segment. What is left is a log that has been
// trimmed, which will do if it joins the marker: Raft's snapshot stands for all before that.
func recoverSegments(o Options, numbers []uint64) (*recovery, error) {
	var fault error
	for from := 0; ; {
		r := &recovery{Log: newLog(o), unwanted: numbers[:from]}
		r.writer.prepared, r.skipped = make(chan preparation, 1), fault
		err := r.loadSegments(numbers[from:])
		if err == nil && (fault == nil || (r.marker.Index > 0 && r.index.first <= r.marker.Index+1)) {
			return r, nil
		}
		fault, from = cmp.Or(fault, err), from+max(len(r.segments), 1)
		if closeErr := r.closeFiles(); err != nil && !errors.Is(err, disk.ErrLost) {
			return nil, errors.Join(err, closeErr)
		} else if err == nil || from >= len(numbers) {
			return nil, errors.Join(fault, closeErr)
		}
	}
}

// Skipped returns the damage for which Open has dropped the oldest segments, or nil.
func (l *Log) Skipped() error { return l.skipped }

// WasSealed reports whether Open found no step after the last seal, which Close and Open write.
func (l *Log) WasSealed() bool { return l.wasSealed }

// recovery builds a Log that nothing else can see yet, so it takes no locks.
type recovery struct {
	*Log
	scanner scanner
	// unwanted is the segments up to the last that is damaged.
	unwanted []uint64

	// The last valid frame, which alone may not be durable.
	lastFile             *file
	lastOffset, lastSize int64
}

func (r *recovery) loadSegments(numbers []uint64) error {
	if len(numbers) == 0 {
		return disk.Lostf("log: %s holds no segments", r.dir.path)
	}
	w := &r.writer
	continues := true
	for i, number := range numbers {
		if i > 0 && number != numbers[i-1]+1 {
			return r.missing(numbers[i-1] + 1)
		}
		if w.standby != nil {
			return damage(w.active.path, w.offset, "the frames stop here, but two more segments follow")
		}
		f, err := r.dir.open(r.dir.name(number, segmentSuffix))
		if err != nil {
			return err
		}
		if continues {
			r.segments = append(r.segments, f)
		} else {
			w.standby = f
		}
		err = r.scanner.begin(f, segmentMagic)
		if errors.Is(err, errDamaged) && !continues && i == len(numbers)-1 {
			// No frame has led into this standby, so it holds nothing.
			r.dropped, w.standby = append(r.dropped, f), nil
			break
		} else if err != nil {
			return err
		}
		r.owner = cmp.Or(r.owner, f.owner)
		if f.owner != r.owner {
			return fmt.Errorf("log: %s comes from another data directory; put this member's own file back, or replace the member", f.path)
		}
		if f.number != number || i > 0 && f.previous != w.active.salt {
			return damage(f.path, 0, "the segment does not belong at this place in this log")
		}
		if continues {
			continues, err = r.replay(f)
		} else {
			err = r.expectNoFrameFrom(headerSize)
		}
		if err != nil {
			return err
		}
	}
	if continues {
		return r.missing(w.active.number + 1)
	}
	if first := r.segments[0]; !first.hasState {
		return damage(first.path, headerSize, "the oldest segment does not state the log's state")
	}
	return nil
}

func (r *recovery) missing(number uint64) error {
	return disk.Damagedf("log: segment %s is missing: it comes after offset %d of %s",
		r.dir.name(number, segmentSuffix), r.writer.offset, r.writer.active.path)
}

func (r *recovery) expectEnd(reached End) error {
	if r.end.Before(reached) {
		return damage(r.writer.active.path, r.writer.offset, fmt.Sprintf(
			"the log ends here, and has been as long as offset %d of segment %x; the file is cut short, or is an older copy", reached.Offset, reached.Segment))
	}
	return nil
}

// replay applies a segment's frames, and says whether the log goes on in the next segment.
func (r *recovery) replay(f *file) (bool, error) {
	w := &r.writer
	w.active, w.offset, f.end = f, headerSize, r.index.end
	for {
		h, body, ok, err := r.scanner.frame(w.offset)
		if err != nil {
			return false, err
		}
		if !ok {
			return false, r.expectNoFrameFrom(w.offset + headerSize)
		}
		if h.flags != flagSeal && !r.apply(f, h, body) {
			return false, damage(f.path, w.offset, "the frame does not follow from those before it")
		}
		r.lastFile, r.lastOffset, r.lastSize = f, w.offset, headerSize+h.bodySize
		w.offset, r.wasSealed = w.offset+h.size(), h.flags == flagSeal
		if !r.wasSealed {
			r.end = End{f.number, w.offset}
		}
		if h.flags&flagLast != 0 {
			return true, nil
		}
	}
}

// expectNoFrameFrom tells a torn write from damage, by searching the rest of the file being scanned.
func (r *recovery) expectNoFrameFrom(offset int64) error {
	found, err := r.scanner.anyFrameFrom(offset)
	if found {
		return damage(r.writer.active.path, r.writer.offset, "the frame is not valid, but a later one is")
	}
	return err
}

func (r *recovery) apply(f *file, h frameHeader, body []byte) bool {
	if h.flags&^knownFlags != 0 || h.start == 0 || h.epoch < r.epoch {
		return false
	}
	offset, marker := r.writer.offset+headerSize, r.marker
	if h.flags&flagMarker != 0 {
		var e Entry
		if !parseRecord(body, &e) {
			return false
		}
		marker = Marker{Index: e.Index, Term: e.Term, Data: bytes.Clone(e.Data)}
		offset, body = offset+recordSize(e.Data), body[recordSize(e.Data):]
	} else if !f.hasState {
		return false
	}
	if r.index.end == 0 {
		r.index = index{first: h.start, end: h.start}
	}
	if h.epoch == r.epoch && h.start > r.index.end {
		return false
	}
	r.beginFrame(f, h, marker)
	ok := pushRecords(&r.index, body, offset)
	f.end = r.index.end
	return ok
}

// loadTails joins on the tails that are whole and lead up to the segments, and drops the others.
func (r *recovery) loadTails(numbers []uint64) error {
	for _, number := range numbers {
		f, err := r.dir.open(r.dir.name(number, tailSuffix))
		if err != nil {
			return err
		}
		r.dropped = append(r.dropped, f)
		if err := r.scanner.begin(f, tailMagic); err != nil && !errors.Is(err, errDamaged) {
			return err
		}
	}
	for {
		i := slices.IndexFunc(r.dropped, func(f *file) bool {
			return f.magic == tailMagic && f.owner == r.owner && f.epoch == r.epoch && f.last+1 == r.index.first
		})
		if i < 0 {
			return nil
		}
		f := r.dropped[i]
		front, err := scanTail(&r.scanner, f)
		if errors.Is(err, errDamaged) {
			return nil
		}
		if err != nil {
			return err
		}
		r.dropped = slices.Delete(r.dropped, i, i+1)
		front.rebase(r.index.bytesBefore(r.index.first))
		r.joinTail(f, front)
	}
}

// finish makes what was recovered durable, and removes the other files.
func (r *recovery) finish(found map[string][]uint64) error {
	// After a failed fdatasync the kernel may hold the frame's pages as clean although the disk
	// lacks them. Only writing them again makes a sync mean something.
	b := r.scanner.buffer.get(r.lastSize)
	if err := r.lastFile.readAt(b, r.lastOffset); err != nil {
		return err
	}
	if err := r.lastFile.writeDurably(b, r.lastOffset); err != nil {
		return err
	}

	for _, number := range r.unwanted {
		if err := r.dir.remove(r.dir.name(number, segmentSuffix)); err != nil {
			return err
		}
	}
	for _, number := range found[tempSuffix] {
		if err := r.dir.remove(r.dir.name(number, tempSuffix)); err != nil {
			return err
		}
	}
	for _, number := range found[spareSuffix] {
		r.spares = append(r.spares, r.dir.name(number, spareSuffix))
	}
	if err := r.dir.sync(); err != nil {
		return err
	}
	if err := r.reclaim(); err != nil {
		return err
	}
	// A size does not tell how much of a preallocated segment has been written.
	r.writer.active.written = r.writer.offset
	r.writer.active.bypassCache()
	if standby := r.writer.standby; standby != nil {
		standby.written = headerSize
		standby.bypassCache()
	}
	// The seal lands on the header of a torn frame, if there is one. Otherwise a later write, torn
	// in its turn, could supply that frame's missing part and bring it back.
	return r.seal()
}
