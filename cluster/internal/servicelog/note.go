package servicelog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// progress is what a later run needs, to write the lines that this one has not.
type progress struct {
	// Terms are the latest that this directory's member has led, newest first, and then zeros.
	Terms [16]lockstep.Term
	// Logged is the last call of which a line may have been written.
	Logged lockstep.CallPosition
}

func (p *progress) hasLed(term lockstep.Term) bool { return slices.Contains(p.Terms[:], term) }

func (p *progress) lead(term lockstep.Term) {
	if !p.hasLed(term) {
		copy(p.Terms[1:], p.Terms[:])
		p.Terms[0] = term
	}
}

// noteContent is stored field by field, little-endian.
type noteContent struct {
	Progress progress
	// Boot and File are as in members.AcksNote. Closed marks the last of a run, which is synced.
	Boot, File uint64
	Closed     bool
}

// noteFile keeps the progress without a sync. One that is out of date would have lines written again, so it counts
// only if it is the very file that the last run left, after a clean stop or a crash of just the process.
type noteFile struct {
	files vfs.FS
	path  string
	boot  uint64

	// note is nil until the first save, and once ended is set: by a failure, or by close.
	note    *disk.Note
	content noteContent
	ended   bool
}

// take returns what the last run has left, if that can be trusted, and removes it.
func (f *noteFile) take() (progress, error) {
	stored, err := disk.ReadNote(f.files, f.path)
	if err != nil || stored == nil {
		return progress{}, err
	}
	file, err := f.files.Open(f.path)
	if err != nil {
		return progress{}, err
	}
	identity, _ := disk.Identify(file)
	if err := errors.Join(file.Close(), f.remove()); err != nil {
		return progress{}, err
	}
	var c noteContent
	readable := binary.Read(bytes.NewReader(stored), binary.LittleEndian, &c) == nil
	if readable && c.File == identity && (c.Closed || (c.Boot != 0 && c.Boot == f.boot)) {
		return c.Progress, nil
	}
	return progress{}, nil
}

func (f *noteFile) remove() error {
	if err := f.files.Remove(f.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return disk.SyncDir(f.files, f.files.PathDir(f.path))
}

// save returns only the first failure. It then removes the note, and does nothing from there on.
func (f *noteFile) save(p progress) (err error) {
	if f.ended || p == f.content.Progress {
		return nil
	}
	f.content.Progress = p
	if f.note == nil {
		if f.note, err = disk.OpenNote(f.files, f.path); err != nil {
			return f.fail(err)
		}
		f.content.Boot, f.content.File = f.boot, f.note.Identity()
	}
	return f.write()
}

func (f *noteFile) write() error {
	encoded, err := binary.Append(nil, binary.LittleEndian, &f.content)
	if err == nil {
		err = f.note.Write(encoded)
	}
	if err != nil {
		return f.fail(errors.Join(err, f.note.Close()))
	}
	return nil
}

func (f *noteFile) fail(cause error) error {
	f.note, f.ended = nil, true
	return errors.Join(cause, f.remove())
}

// close may be called again. Nothing is saved after it.
func (f *noteFile) close() error {
	defer func() { f.note, f.ended = nil, true }()
	if f.note == nil {
		return nil
	}
	f.content.Closed = true
	if err := f.write(); err != nil {
		return err
	}
	if err := f.note.Close(); err != nil {
		return f.fail(err)
	}
	return nil
}
