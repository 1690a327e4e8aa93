package members

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/log"
)

// acksFile is the file of an AcksNote. Its caller keeps to one write at a time.
type acksFile struct {
	file    *disk.Note
	note    AcksNote
	encoded []byte
}

// NoteNewDirectory lets the first start tell the directory from a copy of it, which may be put back later.
func NoteNewDirectory(files vfs.FS, path string) error {
	n, err := createAcksFile(files, path, AcksNote{Stopped: true})
	if err != nil {
		return err
	}
	return n.file.Close()
}

// readAcksFile fills in what the file says, and what it is.
func readAcksFile(files vfs.FS, path string, found *Found) error {
	content, err := disk.ReadNote(files, path)
	var note AcksNote
	var noTag [8]byte
	if _, unreadable := binary.Decode(append(content, noTag[:]...), binary.LittleEndian, &note); err != nil || unreadable != nil {
		return err
	}
	file, err := files.Open(path)
	if err != nil {
		return disk.Failedf("opening %s: %w", path, err)
	}
	defer file.Close()
	found.Note = &note
	found.File, found.Changed = disk.Identify(file)
	return nil
}

// createAcksFile makes a new file, so that no copy from an earlier run can pass for it, even if it is written over it.
func createAcksFile(files vfs.FS, path string, note AcksNote) (*acksFile, error) {
	fresh := path + ".tmp"
	if err := files.Remove(fresh); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, disk.Failedf("removing %s: %w", fresh, err)
	}
	file, err := disk.OpenNote(files, fresh)
	if err != nil {
		return nil, err
	}
	n := &acksFile{file: file, note: note}
	n.note.File = file.Identity()
	// A rename counts as a change, so the note is written after it too.
	if err := cmp.Or(n.write(note.End), file.Rename(path), n.write(note.End)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return n, nil
}

func (n *acksFile) write(end log.End) error {
	n.note.End, n.note.Time = end, time.Now().UnixNano()
	le, stopped := binary.LittleEndian, byte(0)
	if n.note.Stopped {
		stopped = 1
	}
	// This is what binary.Append would make of it, without that function's allocation.
	n.encoded = n.encoded[:0]
	for _, word := range [...]uint64{n.note.Boot, n.note.File, n.note.Run, end.Segment, uint64(end.Offset), uint64(n.note.Time)} {
		n.encoded = le.AppendUint64(n.encoded, word)
	}
	n.encoded = le.AppendUint64(append(n.encoded, stopped), n.note.Tag)
	return n.file.Write(n.encoded)
}

// close marks a stop in good order, if it is one.
func (n *acksFile) close(orderly bool) error {
	n.note.Stopped = orderly
	return cmp.Or(n.write(n.note.End), n.file.Close())
}
