package log

import (
	"errors"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// preparation is the outcome of making a standby segment.
type preparation struct {
	file *file
	err  error
}

// endsSegment says whether the frame that ends at this offset is to be the active segment's last,
// in which case the standby is ready.
//
// The standby is made in the background from half way. If it is late the segment grows instead,
// and only at twice its size does the appender wait.
func (l *Log) endsSegment(end int64) (bool, error) {
	w := &l.writer
	if w.standby == nil && !w.preparing && end >= l.segmentBytes/2 {
		w.preparing = true
		go func(previous *file, done chan<- preparation) {
			f, err := l.prepareAfter(previous)
			done <- preparation{f, err}
		}(w.active, w.prepared)
	}
	if end < l.segmentBytes {
		return false, nil
	}
	if w.preparing {
		if err := w.collectStandby(end/2 >= l.segmentBytes); err != nil {
			return false, err
		}
	}
	return w.standby != nil, nil
}

func (w *writer) collectStandby(wait bool) error {
	if !wait && len(w.prepared) == 0 {
		return nil
	}
	p := <-w.prepared
	w.standby, w.preparing = p.file, false
	return p.err
}

// prepareAfter makes the next segment, from a spare if there is one. The file takes a segment's
// name only once its new header is durable, so a segment with a bad header is always damage.
func (l *Log) prepareAfter(previous *file) (*file, error) {
	path := l.dir.name(random(), tempSuffix)
	l.mu.Lock()
	if n := len(l.spares); n > 0 {
		path, l.spares = l.spares[n-1], l.spares[:n-1]
	}
	l.mu.Unlock()

	f, err := l.dir.open(path)
	if err != nil {
		return nil, err
	}
	f.fileHeader = fileHeader{
		magic:    segmentMagic,
		version:  formatVersion,
		salt:     newSalt(),
		number:   previous.number + 1,
		previous: previous.salt,
		owner:    l.owner,
	}
	// A segment that has its full size from the start takes no write that extends it, which would block a thread.
	if disk.Allocate(f.handle, l.segmentBytes) {
		f.size = max(f.size, l.segmentBytes)
	}
	page := make([]byte, pageSize)
	f.put(page)
	err = f.writeDurably(page, 0)
	if err == nil {
		err = l.dir.publish(f, l.dir.name(f.number, segmentSuffix))
	}
	if err != nil {
		return nil, errors.Join(err, f.close())
	}
	f.bypassCache()
	return f, nil
}
