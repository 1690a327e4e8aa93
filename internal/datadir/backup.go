package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// backupFile stands in for a directory's images and log. It knows where each of them starts.
type backupFile struct {
	file     vfs.File
	path     string
	manifest lockstep.Manifest
	images   []int64
	entries  []int64
}

// IsBackup reports whether a path is a file that starts as a backup does.
func IsBackup(files vfs.FS, path string) bool {
	// Opening a pipe would wait for its writer.
	if info, err := files.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := files.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return backup.HasMagic(file)
}

// openBackup verifies the whole file.
func (v *View) openBackup() error {
	file, err := v.fs.Open(v.Path)
	if err != nil {
		return err
	}
	b := &backupFile{file: file, path: v.Path}
	if err := b.index(); errors.Is(err, backup.ErrDamaged) {
		return errors.Join(disk.Lostf("%s: %w", v.Path, err), file.Close())
	} else if err != nil {
		return errors.Join(fmt.Errorf("%s: %w", v.Path, err), file.Close())
	}
	m := b.manifest
	v.Identity = Identity{Format: FormatVersion, Cluster: m.Cluster, Incarnation: m.Incarnation, Member: m.Member}
	v.Quarantine, v.Images, v.backup, v.copied, v.unlock = m.Quarantine, b, b, b.read, file.Close
	v.First, v.Committed, v.Last, v.Voters = m.From+1, m.Committed, m.Last, m.Voters
	return nil
}

func (b *backupFile) index() error {
	r, err := backup.NewReader(b.file)
	if err != nil {
		return err
	}
	b.manifest = r.Manifest
	err = r.Images(func(lockstep.BackupImage, io.Reader) error {
		b.images = append(b.images, r.Offset())
		return nil
	})
	for position := r.From; position < r.Last && err == nil; position++ {
		b.entries = append(b.entries, r.Offset())
		_, err = r.Entry()
	}
	if err == nil {
		_, err = r.Finish(nil)
	}
	return err
}

func (b *backupFile) read(position lockstep.Position) (control.Entry, error) {
	if m := b.manifest; position <= m.From || position > m.Last {
		return control.Entry{}, fmt.Errorf("the backup has entries %d to %d, and not %d", m.From+1, m.Last, position)
	}
	return backup.EntryAt(b.file, b.entries[position-b.manifest.From-1], position)
}

func (b *backupFile) List() (images []snapshot.Image) {
	for _, image := range slices.Backward(b.manifest.Images) {
		images = append(images, snapshot.Image(image))
	}
	return images
}

func (b *backupFile) Path(position lockstep.Position) string {
	return fmt.Sprintf("%s, image %d", b.path, position)
}

func (b *backupFile) Open(position lockstep.Position) (io.ReadCloser, error) {
	i := slices.IndexFunc(b.manifest.Images, func(image lockstep.BackupImage) bool { return image.Position == position })
	if i < 0 {
		return nil, fmt.Errorf("%s: %w", b.Path(position), fs.ErrNotExist)
	}
	return io.NopCloser(backup.ImageAt(b.file, b.images[i], b.manifest.Images[i])), nil
}

// Verify has nothing to add to openBackup.
func (*backupFile) Verify(snapshot.Image) error { return nil }
