package snapshot

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/store"
)

const (
	catalogKey      = "images"
	imageSuffix     = ".image"
	partialSuffix   = ".partial"
	damagedSuffix   = ".damaged"
	withdrawnSuffix = ".withdrawn"
)

// Image is an entry of the catalog.
type Image struct {
	Position lockstep.Position `json:"position"`
	Bytes    int64             `json:"bytes"`
	// Digest is the file's SHA-256, in hex.
	Digest string `json:"digest"`
}

// ShortDigest is the first 8 bytes of the SHA-256, big-endian, which is what the members compare and the log records.
// It is 0 if the Digest is malformed.
func (i Image) ShortDigest() uint64 {
	sum, err := hex.DecodeString(i.Digest)
	if err != nil || len(sum) != sha256.Size {
		return 0
	}
	return binary.BigEndian.Uint64(sum)
}

// Options say where a store lives.
type Options struct {
	FS      vfs.FS
	Dir     string
	Catalog *store.Store
	Logger  *slog.Logger
}

// Store is a node's images.
type Store struct {
	options  Options
	partials atomic.Uint64
	written  atomic.Uint64
	writes   measure.Writes
	// images is newest first. It is replaced, never changed, so that readers need not wait for a sync.
	images   atomic.Pointer[[]Image]
	verified sync.Map // Image to struct{}: written or read whole by this process

	// mu orders changes to the directory and the catalog.
	mu disk.Mutex
}

// Open reads the catalog. It removes files that a crash left uncatalogued, and forgets images whose
// file is gone, which is how an operator withdraws one.
func Open(o Options) (*Store, error) {
	if err := disk.MakeDir(o.FS, o.Dir); err != nil {
		return nil, disk.Failedf("making %s: %w", o.Dir, err)
	}
	var images []Image
	if _, err := o.Catalog.Get(catalogKey, &images); err != nil {
		return nil, err
	}
	names, err := o.FS.List(o.Dir)
	if err != nil {
		return nil, disk.Failedf("listing %s: %w", o.Dir, err)
	}
	s := &Store{options: o}
	images = slices.DeleteFunc(images, func(image Image) bool {
		missing := !slices.Contains(names, FileName(image.Position))
		if missing {
			o.Logger.Warn("an image is missing, and will not be used", "file", s.Path(image.Position))
		}
		return missing
	})
	s.images.Store(&images)
	for _, name := range names {
		ours := strings.HasSuffix(name, imageSuffix) || strings.HasSuffix(name, partialSuffix)
		if ours && !slices.ContainsFunc(images, func(image Image) bool { return FileName(image.Position) == name }) {
			if err := o.FS.Remove(o.FS.PathJoin(o.Dir, name)); err != nil {
				return nil, disk.Failedf("removing %s from %s: %w", name, o.Dir, err)
			}
		}
	}
	return s, nil
}

// FileName is the name of the image at a position.
func FileName(position lockstep.Position) string {
	return fmt.Sprintf("%020d%s", position, imageSuffix)
}

// Path is the file of the image at a position.
func (s *Store) Path(position lockstep.Position) string {
	return s.options.FS.PathJoin(s.options.Dir, FileName(position))
}

// List returns the images, newest first. The caller must not change the slice.
func (s *Store) List() []Image { return *s.images.Load() }

// Newest returns the newest image, or the zero Image.
func (s *Store) Newest() Image {
	if images := s.List(); len(images) > 0 {
		return images[0]
	}
	return Image{}
}

// At returns the image at a position, if there is one.
func (s *Store) At(position lockstep.Position) (_ Image, found bool) {
	for _, image := range s.List() {
		if image.Position == position {
			return image, true
		}
	}
	return Image{}, false
}

// Remove deletes an image. One that is open can still be read.
func (s *Store) Remove(image Image) error {
	return s.retire(image, s.options.FS.Remove)
}

// Withdraw takes an image out of use, and keeps its file under another name.
func (s *Store) Withdraw(image Image) error {
	return s.retire(image, func(path string) error { return s.options.FS.Rename(path, path+withdrawnSuffix) })
}

// retire does nothing if the image has been replaced since the caller listed it.
func (s *Store) retire(image Image, dispose func(path string) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.List(), image) {
		return nil
	}
	s.verified.Delete(image)
	if err := s.setCatalog(s.without(image.Position)); err != nil {
		return err
	}
	if err := s.change(func() error { return dispose(s.Path(image.Position)) }); err != nil && !errors.Is(err, os.ErrNotExist) {
		return disk.Failedf("removing %s: %w", s.Path(image.Position), err)
	}
	return nil
}

func (s *Store) add(image Image, partial string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	fs := s.options.FS
	err := s.change(func() error {
		return errors.Join(fs.Rename(partial, s.Path(image.Position)), disk.SyncDir(fs, s.options.Dir))
	})
	if err != nil {
		return err
	}
	s.verified.Store(image, struct{}{})
	if err := s.setCatalog(append(s.without(image.Position), image)); err != nil {
		return err
	}
	s.removeDownloadsBefore(image.Position)
	return nil
}

func (s *Store) without(position lockstep.Position) []Image {
	return slices.DeleteFunc(slices.Clone(s.List()), func(image Image) bool { return image.Position == position })
}

func (s *Store) setCatalog(images []Image) error {
	slices.SortFunc(images, func(a, b Image) int { return cmp.Compare(b.Position, a.Position) })
	if err := s.options.Catalog.Put(catalogKey, images); err != nil {
		return err
	}
	s.images.Store(&images)
	return nil
}
