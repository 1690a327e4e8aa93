package log

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

var errReadOnly = errors.New("log: opened for reading only")

// View is a log as Open would recover it, with nothing changed on disk. Whatever would write fails.
type View struct {
	*Log
	// Lost is the damage for which Open would fail, or nil. The view is then the log as it was before the
	// damaged frame was written, so entries above its State().Commit may since have been superseded.
	Lost error
	// Mendable is the damage that Open would drop, and go on without.
	Mendable []error
}

// OpenView verifies every frame, as Open does. Nothing may write to the log until the view is closed.
func OpenView(o Options) (*View, error) {
	o, err := o.withDefaults()
	if err != nil {
		return nil, err
	}
	o.FS = readOnlyFS{o.FS}
	found, err := newLog(o).dir.list()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, disk.Lostf("log: %s is missing: %w", o.Dir, fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	v := new(View)
	r, err := recoverSegments(o, found[segmentSuffix])
	if err == nil {
		v.Lost = r.expectEnd(o.Reached)
	} else if errors.Is(err, disk.ErrLost) {
		v.Lost = err
		r, err = recoverFront(o, found[segmentSuffix])
	}
	if err != nil {
		return nil, err
	}
	v.Log, r.writer.failure = r.Log, errReadOnly
	if err := r.loadTails(found[tailSuffix]); err != nil {
		return nil, errors.Join(err, v.Close())
	}
	if r.skipped != nil {
		v.Mendable = append(v.Mendable, r.skipped)
	}
	for _, f := range r.dropped {
		if strings.HasSuffix(f.path, tailSuffix) {
			_, err = scanTail(&r.scanner, f)
		} else {
			err = r.scanner.begin(f, segmentMagic)
		}
		if err != nil {
			v.Mendable = append(v.Mendable, err)
		}
	}
	return v, nil
}

// recoverFront keeps the frames before the first damage, and fails if there are none.
func recoverFront(o Options, numbers []uint64) (*recovery, error) {
	r := &recovery{Log: newLog(o)}
	err := r.loadSegments(numbers)
	if err != nil && (r.index.end == 0 || !errors.Is(err, disk.ErrLost)) {
		return nil, errors.Join(err, r.closeFiles())
	}
	if i := slices.IndexFunc(r.segments, func(f *file) bool { return !f.hasState }); i >= 0 {
		r.segments[i].end = r.index.end
	}
	return r, nil
}

// Close closes the files, and writes no seal.
func (v *View) Close() error {
	v.mu.Lock()
	v.closed = true
	v.generation.Add(1)
	v.mu.Unlock()
	return v.closeFiles()
}

// readOnlyFS takes away each way in which this package changes a directory.
type readOnlyFS struct{ vfs.FS }

func (r readOnlyFS) OpenReadWrite(name string, _ vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return r.Open(name, opts...)
}

func (readOnlyFS) Remove(string) error         { return errReadOnly }
func (readOnlyFS) Rename(string, string) error { return errReadOnly }
