package offline

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

func (r *replayer) checkSaveImages() (err error) {
	o := &r.options
	if o.SaveImages == "" {
		return nil
	}
	if o.SaveImages, err = filepath.Abs(o.SaveImages); err != nil {
		return err
	}
	inside, err := isWithin(r.files, o.SaveImages, r.dir.Path)
	if inside {
		return fmt.Errorf("images cannot be saved in %s: a replay changes nothing in %s", o.SaveImages, o.Dir)
	}
	return err
}

// checkImage asks for an image where one is on record, unless the entry itself has had every member take one.
// Where the replay starts, this shows whether the service writes back what it has loaded.
func (r *replayer) checkImage() error {
	images, position := r.result.Images, r.result.To
	if _, recorded := r.records.images[position]; !recorded || (len(images) > 0 && images[len(images)-1].Position == position) {
		return nil
	}
	return r.command(control.TakeSnapshot{})
}

func (r *replayer) Open(position service.LogPosition) (io.ReadCloser, error) {
	return r.dir.Images.Open(position)
}

// Save compares an image with the record.
func (r *replayer) Save(position service.LogPosition, write func(io.Writer) error) error {
	recorded, ok := r.records.images[position]
	if !ok && r.forState {
		return nil
	} else if !ok {
		return write(io.Discard)
	}
	image, hash := ReplayedImage{Position: position}, sha256.New()
	if slices.ContainsFunc(r.dir.Images.List(), func(i snapshot.Image) bool { return i.Position == position && i.ShortDigest() == recorded }) {
		image.Recorded = r.dir.Images.Path(position)
	}
	var out tempImage
	if r.options.SaveImages != "" {
		r.saveErr = out.create(r.options.SaveImages)
		if r.saveErr != nil {
			return r.saveErr
		}
		defer out.discard()
	}
	err := write(io.MultiWriter(hash, &out))
	image.Differs = err != nil || snapshot.Image{Digest: hex.EncodeToString(hash.Sum(nil))}.ShortDigest() != recorded
	if err != nil {
		image.Error = err.Error()
	} else if image.Differs && out.file != nil {
		// The suffix keeps it from replacing an image, if the directory is another node's.
		path := filepath.Join(r.options.SaveImages, snapshot.FileName(position)+".replayed")
		r.saveErr = out.keep(path)
		if r.saveErr == nil {
			image.Saved = path
		}
	}
	r.result.Images = append(r.result.Images, image)
	return err
}

// tempImage is a temporary file, or none. It keeps a failure to itself, so that the service is not blamed for it.
type tempImage struct {
	file *os.File
	err  error
}

func (s *tempImage) create(dir string) (err error) {
	if err := disk.Private().MkdirAll(dir, 0o700); err != nil {
		return err
	}
	s.file, err = os.CreateTemp(dir, "*.tmp")
	return err
}

func (s *tempImage) Write(p []byte) (int, error) {
	if s.file != nil && s.err == nil {
		_, s.err = s.file.Write(p)
	}
	return len(p), nil
}

func (s *tempImage) keep(path string) error {
	if err := errors.Join(s.err, s.file.Close()); err != nil {
		return err
	}
	return os.Rename(s.file.Name(), path)
}

// discard does nothing after keep.
func (s *tempImage) discard() {
	_ = s.file.Close()
	_ = os.Remove(s.file.Name())
}
