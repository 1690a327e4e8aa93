package log

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// maxSpares is how many trimmed segments are kept for reuse.
const maxSpares = 4

// Trim drops the oldest files for as long as they hold nothing live above through, so the log may
// still start at or below it. The segment with the latest step always stays. If Trim fails, the
// entries are gone all the same, and the next Trim removes what is left.
func (l *Log) Trim(through lockstep.Position) error {
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	if err := l.dropThrough(through); err != nil {
		return err
	}
	return l.reclaim()
}

// ReleaseSpares removes the trimmed segments that wait to be reused, for a disk that is short of space.
func (l *Log) ReleaseSpares() (err error) {
	l.mu.Lock()
	spares := l.spares
	l.spares = nil
	l.mu.Unlock()
	for _, path := range spares {
		err = errors.Join(err, l.dir.remove(path))
	}
	return err
}

func (l *Log) dropThrough(through lockstep.Position) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return errClosed
	}
	first, start := l.index.first, l.segmentsStart()
	tails, segments := 0, 0
	for ; tails < len(l.tails) && l.tails[tails].last <= through; tails++ {
		first = l.tails[tails].end
	}
	// A segment may go only if the next restates the state and the marker.
	for ; segments+1 < len(l.segments) && l.segments[segments+1].hasState; segments++ {
		if end := l.segments[segments].end; end > start {
			if end-1 > through {
				break
			}
			first, start = end, end
		}
	}
	l.dropped = append(append(l.dropped, l.tails[:tails]...), l.segments[:segments]...)
	l.tails = slices.Delete(l.tails, 0, tails)
	l.segments = slices.Delete(l.segments, 0, segments)
	if first != l.index.first {
		l.index.dropBelow(first)
		l.cache.dropBelow(first)
		l.generation.Add(1)
	}
	return nil
}

// reclaim removes or recycles the dropped files. Each is durably gone before the next is touched,
// so that no crash leaves a hole in the chain. The caller holds filesMu.
func (l *Log) reclaim() error {
	for {
		l.mu.Lock()
		if len(l.dropped) == 0 {
			l.mu.Unlock()
			return nil
		}
		f, wanted := l.dropped[0], len(l.spares) < maxSpares
		l.mu.Unlock()

		if err := l.retire(f, wanted); err != nil {
			return err
		}

		l.mu.Lock()
		l.dropped = slices.Delete(l.dropped, 0, 1)
		if f.spare != "" {
			l.spares = append(l.spares, f.spare)
		}
		l.mu.Unlock()
	}
}

// retire takes f out of the log on disk, as a spare if one is wanted. It can be repeated after a failure.
func (l *Log) retire(f *file, wanted bool) error {
	if err := f.close(); err != nil {
		return err
	}
	// Recovery searches the whole of the last segment, so one that grew far too large is not reused.
	if f.spare == "" && wanted && f.magic == segmentMagic && f.size/2 <= l.segmentBytes+pageSize {
		f.spare = l.dir.name(random(), spareSuffix)
	}
	if f.spare == "" {
		if err := l.dir.remove(f.path); err != nil {
			return err
		}
	} else if err := l.dir.fs.Rename(f.path, f.spare); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return disk.Failedf("log: recycle %s: %w", f.path, err)
	}
	return l.dir.sync()
}
