package disk

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// noteBytes is one page. The kernel copies a write page by page, so a kill leaves a note either old or new.
	noteBytes = 4096
	// noteHeader is a CRC-32 of the rest, and the length of the content, both 4 bytes and little-endian.
	noteHeader = 8
)

// Note is a small file that is overwritten in place, and not synced. That costs microseconds, and outlasts the
// process. After a power cut it may be older, or gone. One goroutine at a time may use it.
type Note struct {
	files vfs.FS
	file  vfs.File
	path  string
	page  []byte
	// writePage may be nil. It is used only if the write before began within keepsUpWithin, which was at begun.
	writePage func([]byte) bool
	begun     time.Time
}

// ReadNote returns nothing for a note that is missing or damaged.
func ReadNote(files vfs.FS, path string) ([]byte, error) {
	file, err := files.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, Failedf("opening %s: %w", path, err)
	}
	defer file.Close()
	page, err := io.ReadAll(io.LimitReader(file, noteBytes))
	if err != nil {
		return nil, Failedf("reading %s: %w", path, err)
	} else if len(page) < noteHeader {
		return nil, nil
	}
	end := noteHeader + int64(binary.LittleEndian.Uint32(page[4:]))
	if end > int64(len(page)) || crc32.ChecksumIEEE(page[4:end]) != binary.LittleEndian.Uint32(page) {
		return nil, nil
	}
	return page[noteHeader:end], nil
}

// OpenNote leaves the content as it is, until Write.
func OpenNote(files vfs.FS, path string) (*Note, error) {
	file, err := files.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, Failedf("opening %s: %w", path, err)
	}
	if err := SyncDir(files, files.PathDir(path)); err != nil {
		return nil, errors.Join(Failedf("syncing the directory of %s: %w", path, err), file.Close())
	}
	return &Note{files: files, file: file, path: path, page: make([]byte, noteBytes), writePage: pageWriter(file)}, nil
}

// Write replaces the content, which must fit the page.
func (n *Note) Write(content []byte) error {
	page := n.page[:noteHeader+len(content)]
	copy(page[noteHeader:], content)
	binary.LittleEndian.PutUint32(page[4:], uint32(len(content)))
	binary.LittleEndian.PutUint32(page, crc32.ChecksumIEEE(page[4:]))
	before := n.begun
	n.begun = time.Now()
	if n.writePage != nil && n.begun.Sub(before) < keepsUpWithin && n.writePage(page) {
		return nil
	}
	if _, err := n.file.WriteAt(page, 0); err != nil {
		return Failedf("writing %s: %w", n.path, err)
	}
	return nil
}

// Identity is that of Identify.
func (n *Note) Identity() uint64 {
	identity, _ := Identify(n.file)
	return identity
}

// Rename durably puts the note in the place of another file.
func (n *Note) Rename(path string) error {
	if err := errors.Join(n.files.Rename(n.path, path), SyncDir(n.files, n.files.PathDir(path))); err != nil {
		return Failedf("renaming %s to %s: %w", n.path, path, err)
	}
	n.path = path
	return nil
}

// Close makes the content durable.
func (n *Note) Close() error {
	n.writePage = nil // the descriptor may pass to another file
	if err := errors.Join(n.file.Sync(), n.file.Close()); err != nil {
		return Failedf("closing %s: %w", n.path, err)
	}
	return nil
}
