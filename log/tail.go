package log

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep"
)

const (
	tailFrameBytes = 256 << 10
	// tailSyncBytes bounds the dirty data that an Append's journal commit could have to wait for.
	tailSyncBytes = 4 << 20
)

// Backfill extends the log backwards to first. It calls next once for each of the committed entries
// from first up to the present start, and is done with an entry's Data before the next call. The
// entries become durable and readable all at once, and can never be superseded.
//
// It returns ErrSuperseded, keeping nothing, if the start of the log moves meanwhile.
func (l *Log) Backfill(first lockstep.Position, next func() (Entry, error)) error {
	if first == 0 {
		return errors.New("log: cannot backfill from position 0")
	}
	l.mu.Lock()
	h := fileHeader{magic: tailMagic, version: formatVersion, number: uint64(first), last: l.index.first - 1, owner: l.owner, epoch: l.epoch}
	closed := l.closed
	l.mu.Unlock()
	if closed {
		return errClosed
	}
	if first > h.last {
		return nil
	}

	f, err := l.dir.open(l.dir.name(random(), tempSuffix))
	if err != nil {
		return err
	}
	h.salt = newSalt()
	f.fileHeader = h
	front, err := l.writeTail(f, next)
	if err != nil {
		return errors.Join(err, f.close(), l.dir.remove(f.path))
	}
	return l.publishTail(f, front)
}

func (l *Log) writeTail(f *file, next func() (Entry, error)) (*index, error) {
	b := make([]byte, headerSize, 2*tailFrameBytes)
	f.put(b)
	if err := f.writeAt(b, 0); err != nil {
		return nil, err
	}
	front := &index{first: lockstep.Position(f.number), end: lockstep.Position(f.number)}
	for synced := int64(0); front.end <= f.last; {
		offset := f.size
		h := frameHeader{start: front.end, epoch: f.epoch}
		b = b[:headerSize]
		for front.end <= f.last && len(b) < tailFrameBytes {
			e, err := next()
			if err != nil {
				return nil, fmt.Errorf("log: backfill entry %d: %w", front.end, err)
			}
			if e.Index != front.end {
				return nil, fmt.Errorf("log: backfill was given entry %d where %d belongs", e.Index, front.end)
			}
			n, size := len(b), recordSize(e.Data)
			if size > maxBodySize {
				return nil, fmt.Errorf("log: backfill entry %d of %d bytes is over the limit of %d", e.Index, size, maxBodySize)
			}
			b = slices.Grow(b, int(size)+headerSize)[:n+int(size)]
			h.bodySize += putRecord(b[n:], &e, f.salt, offset+int64(n))
			front.push(&e, offset+int64(n))
		}
		if _, err := l.joinPoint(f); err != nil {
			return nil, err
		}
		b = b[:h.size()]
		h.put(b, f.salt, offset)
		if err := f.writeAt(b, offset); err != nil {
			return nil, err
		}
		if f.size-synced >= tailSyncBytes || front.end > f.last {
			if err := f.sync(); err != nil {
				return nil, err
			}
			synced = f.size
		}
	}
	return front, nil
}

func (l *Log) publishTail(f *file, front *index) error {
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	total, err := l.joinPoint(f)
	if err == nil {
		// A file left by a failed Trim would move the start back at the next Open, and cut this tail off.
		err = l.reclaim()
	}
	if err != nil {
		return errors.Join(err, f.close(), l.dir.remove(f.path))
	}
	front.rebase(total)
	err = l.dir.publish(f, l.dir.name(random(), tailSuffix))

	l.mu.Lock()
	if err == nil {
		err = l.checkJoin(f)
	}
	if err == nil {
		l.joinTail(f, front)
	} else {
		l.dropped = append(l.dropped, f)
	}
	l.mu.Unlock()
	if err != nil {
		return errors.Join(err, l.reclaim())
	}
	return nil
}

// joinPoint returns the running size at which the tail f must end, if it still fits the log.
func (l *Log) joinPoint(f *file) (int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.index.bytesBefore(l.index.first), l.checkJoin(f)
}

// checkJoin and joinTail need mu.
func (l *Log) checkJoin(f *file) error {
	if l.closed {
		return errClosed
	}
	if f.epoch != l.epoch || f.last+1 != l.index.first {
		return ErrSuperseded
	}
	return nil
}

func (l *Log) joinTail(f *file, front *index) {
	f.end = front.end
	l.tails = slices.Insert(l.tails, 0, f)
	l.index.prepend(front)
}

// scanTail verifies a whole tail and indexes it.
func scanTail(s *scanner, f *file) (*index, error) {
	if err := s.begin(f, tailMagic); err != nil {
		return nil, err
	}
	front := &index{first: lockstep.Position(f.number), end: lockstep.Position(f.number)}
	offset := int64(headerSize)
	for front.end <= f.last {
		h, body, ok, err := s.frame(offset)
		if err != nil {
			return nil, err
		}
		if !ok || !pushRecords(front, body, offset+headerSize) {
			return nil, damage(f.path, offset, "the frame is not valid")
		}
		offset += h.size()
	}
	if front.first == 0 || front.first > f.last || front.end != f.last+1 {
		return nil, damage(f.path, offset, "the entries are not those that the header names")
	}
	return front, nil
}
