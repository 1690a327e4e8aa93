package log

import (
	"bytes"
	"errors"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// Watch notices a segment that is cut short, or copied over, while the log writes to it. Later writes would hide
// that from a look at the file's size. The zero value is ready, and one goroutine may use it.
type Watch struct {
	// page is the last that the log had finished with at the previous check.
	file   *file
	offset int64
	page   []byte
}

// Check reads two pages of a log.
func (w *Watch) Check(l *Log) error {
	l.mu.Lock()
	next := Watch{offset: l.end.Offset/pageSize*pageSize - pageSize}
	for _, f := range l.segments {
		if f.number == l.end.Segment && next.offset >= 0 {
			next.file = f
		}
	}
	l.mu.Unlock()
	// In this order, so that harm between the two reads shows at the next check.
	var err error
	if next.page, err = next.read(); err != nil {
		return err
	}
	page, err := w.read()
	if err == nil && page != nil && !bytes.Equal(page, w.page) {
		err = disk.Damaged(disk.Failedf("%s has been overwritten while the node was running", w.file.path))
	}
	*w = next
	return err
}

// read returns nothing if there is no such page, or its segment has been trimmed.
func (w *Watch) read() ([]byte, error) {
	if w.file == nil {
		return nil, nil
	}
	page := make([]byte, pageSize)
	err := w.file.readAt(page, w.offset)
	if errors.Is(err, errClosed) {
		return nil, nil
	}
	return page, err
}
