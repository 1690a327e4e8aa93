package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"github.com/lockstep-rsm/lockstep"
)

// View is a node's images, for a reader that must change nothing.
type View struct{ store Store }

// OpenView reads the catalog. Unlike Open, it keeps the images whose file is gone. It uses no Logger.
func OpenView(o Options) (*View, error) {
	var images []Image
	if _, err := o.Catalog.Get(catalogKey, &images); err != nil {
		return nil, err
	}
	v := &View{store: Store{options: o}}
	v.store.images.Store(&images)
	return v, nil
}

// List returns the images, newest first. The caller must not change the slice.
func (v *View) List() []Image { return v.store.List() }

// Path is the file of the image at a position.
func (v *View) Path(position lockstep.Position) string { return v.store.Path(position) }

// Open reads the image at a position.
func (v *View) Open(position lockstep.Position) (io.ReadCloser, error) { return v.store.Open(position) }

// Verify reads an image whole, and returns an error that names the file unless it is what was catalogued.
func (v *View) Verify(image Image) error {
	file, err := v.Open(image.Position)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return fmt.Errorf("reading %s: %w", v.Path(image.Position), err)
	}
	if hex.EncodeToString(hash.Sum(nil)) != image.Digest {
		return fmt.Errorf("%s: %w", v.Path(image.Position), ErrDamaged)
	}
	return nil
}
