package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Check verifies an image, reading it through files. A damaged one leaves the catalog, and its file is kept under
// another name, in place of any that was kept before. An image that has been removed meanwhile counts as sound.
func (s *Store) Check(files vfs.FS, image Image) (sound bool, _ error) {
	file, err := files.Open(s.Path(image.Position))
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	if err := errors.Join(err, file.Close()); err != nil {
		return false, err
	}
	if listed, _ := s.At(image.Position); listed != image || hex.EncodeToString(hash.Sum(nil)) == image.Digest {
		return true, nil
	}
	own := s.options.FS
	names, _ := own.List(s.options.Dir) // then the earlier ones stay
	for _, name := range names {
		if strings.HasSuffix(name, damagedSuffix) {
			_ = own.Remove(own.PathJoin(s.options.Dir, name)) // likewise
		}
	}
	s.options.Logger.Warn("an image is damaged, and will not be used", "file", s.Path(image.Position)+damagedSuffix)
	return false, s.retire(image, func(path string) error { return own.Rename(path, path+damagedSuffix) })
}
