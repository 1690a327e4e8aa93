package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// ErrDamaged means that an image's bytes are not those that were catalogued.
var ErrDamaged = errors.New("the image does not match its digest")

// Open reads the image at a position.
func (s *Store) Open(position lockstep.Position) (io.ReadCloser, error) {
	file, err := s.OpenFile(position)
	if err != nil {
		return nil, err
	}
	return fileReader{file, s.Path(position)}, nil
}

// OpenFile is Open for a reader that starts anywhere.
func (s *Store) OpenFile(position lockstep.Position) (vfs.File, error) {
	file, err := s.options.FS.Open(s.Path(position))
	if err != nil {
		return nil, disk.Failedf("opening %s: %w", s.Path(position), err)
	}
	return file, nil
}

// fileReader marks its errors as the disk's, so that they are not taken for a fault of the service.
type fileReader struct {
	io.ReadCloser
	path string
}

func (r fileReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = disk.Failedf("reading %s: %w", r.path, err)
	}
	return n, err
}

// Copy writes an image to w and verifies it on the way. A damaged one leaves the catalog, and its file
// is kept under another name.
func (s *Store) Copy(w io.Writer, image Image) error {
	file, err := s.Open(image.Position)
	if errors.Is(err, fs.ErrNotExist) {
		s.options.Logger.Warn("an image is missing, and will not be used", "file", s.Path(image.Position))
		return errors.Join(fmt.Errorf("%w: %w", ErrDamaged, err), s.retire(image, func(string) error { return nil }))
	} else if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(hash, w), file); err != nil {
		return disk.Failedf("copying %s: %w", s.Path(image.Position), err)
	}
	if hex.EncodeToString(hash.Sum(nil)) != image.Digest {
		s.options.Logger.Warn("an image is damaged, and will not be used", "file", s.Path(image.Position)+damagedSuffix)
		err := s.retire(image, func(path string) error { return s.options.FS.Rename(path, path+damagedSuffix) })
		return errors.Join(fmt.Errorf("%s: %w", s.Path(image.Position), ErrDamaged), err)
	}
	s.verified.Store(image, struct{}{})
	return nil
}

// StartingPoint returns the newest position from which a log that begins at first can be replayed:
// that of a sound image or, if the log is whole, 0. It returns false if there is none.
func (s *Store) StartingPoint(first lockstep.Position) (lockstep.Position, bool, error) {
	for _, image := range s.List() {
		if image.Position+1 < first {
			break
		}
		var err error
		if _, verified := s.verified.Load(image); !verified {
			err = s.Copy(io.Discard, image)
		}
		if !errors.Is(err, ErrDamaged) {
			return image.Position, err == nil, err
		}
	}
	return 0, first == 1, nil
}
