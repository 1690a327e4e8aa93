package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

const downloadSuffix = ".download"

// Slot holds at most one download, and belongs to one goroutine.
type Slot string

// The slots are for an image that is copied, and for Raft's snapshot, which is an image and more.
const (
	CopySlot Slot = "copy"
	RaftSlot Slot = "raft"
)

// Download is a file that begins with an image, as far as that has come from other members. It outlasts a broken transfer
// and a restart. A crash may leave any bytes in it, so nothing trusts it until it has been checked as a whole.
// The store removes it once it has a later image.
type Download struct {
	store *Store
	image Image
	path  string
	// file is nil once it is closed.
	file vfs.File
	size int64
}

// Download opens what has come of an image. It removes any other download in the slot.
func (s *Store) Download(slot Slot, image Image) (*Download, error) {
	// The digest is a peer's word, so it goes into no path as it is.
	id, suffix := sha256.Sum256([]byte(image.Digest)), "."+string(slot)+downloadSuffix
	name := fmt.Sprintf("%020d.%x%s", image.Position, id[:8], suffix)
	d := &Download{store: s, image: image, path: s.options.FS.PathJoin(s.options.Dir, name)}
	s.removeDownloads(func(other string) bool { return other != name && strings.HasSuffix(other, suffix) })
	defer s.writes.End(s.writes.Begin())
	var err error
	if d.file, d.size, err = disk.Append(s.options.FS, d.path); err != nil {
		return nil, disk.Failedf("opening %s: %w", d.path, err)
	}
	return d, nil
}

// removeDownloads leaves what it cannot remove to the next call.
func (s *Store) removeDownloads(pick func(name string) bool) {
	names, _ := s.options.FS.List(s.options.Dir)
	for _, name := range names {
		if strings.HasSuffix(name, downloadSuffix) && pick(name) {
			_ = s.remove(s.options.FS.PathJoin(s.options.Dir, name))
		}
	}
}

// removeDownloadsBefore relies on names that begin with the position, at a fixed width.
func (s *Store) removeDownloadsBefore(position lockstep.Position) {
	s.removeDownloads(func(name string) bool { return name < fmt.Sprintf("%020d", position) })
}

// Size counts the bytes that have come.
func (d *Download) Size() int64 { return d.size }

// Write appends p, and may change it.
func (d *Download) Write(p []byte) (int, error) {
	defer d.store.writes.End(d.store.writes.Begin())
	n, err := d.file.Write(p)
	d.size += int64(n)
	if err != nil {
		err = disk.Failedf("writing %s: %w", d.path, err)
	}
	return n, err
}

// Reader reads from the start, and checks nothing.
func (d *Download) Reader() io.Reader {
	return fileReader{io.NopCloser(io.NewSectionReader(d.file, 0, d.size)), d.path}
}

// CopyImage writes the image to w, and returns ErrDamaged if that does not match its digest. The reader has what follows.
func (d *Download) CopyImage(w io.Writer) (rest io.Reader, err error) {
	hash, rest := sha256.New(), d.Reader()
	n, err := io.Copy(io.MultiWriter(hash, w), io.LimitReader(rest, d.image.Bytes))
	// Position 0 stands for no image, and has no digest.
	if err == nil && (n != d.image.Bytes || (d.image.Position > 0 && hex.EncodeToString(hash.Sum(nil)) != d.image.Digest)) {
		err = fmt.Errorf("%s: %w", d.path, ErrDamaged)
	}
	return rest, err
}

// Install makes the file one of the store's images, durably, if it is that image and no more.
func (d *Download) Install() error {
	if _, err := d.CopyImage(io.Discard); err != nil {
		return err
	}
	if d.size != d.image.Bytes {
		return fmt.Errorf("%s: %w", d.path, ErrDamaged)
	}
	err := d.store.change(func() error { return errors.Join(d.file.Sync(), d.file.Close()) })
	d.file = nil
	if err == nil {
		err = d.store.add(d.image, d.path)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", d.store.Path(d.image.Position), err)
	}
	return nil
}

// Close keeps the file for a later attempt. It may be called again, and after Install.
func (d *Download) Close() {
	if d.file != nil {
		_ = d.file.Close() // whatever this loses, the check will find
		d.file = nil
	}
}

// Discard closes the file and removes it, unless it has been installed.
func (d *Download) Discard() {
	d.Close()
	_ = d.store.remove(d.path) // otherwise it goes with the next image
}
