package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"io/fs"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/lockstep-rsm/lockstep"
)

// smallImageBytes is the largest image that is compressed in memory, and so stored with one request.
const smallImageBytes = 8 << 20

// ImageSource is a member's image. Copy fails unless what it has written matches the digest.
type ImageSource struct {
	lockstep.BackupImage
	Copy func(io.Writer) error
}

func (h *History) imageName(position lockstep.Position) string {
	return h.name("images", numbered(position))
}

// ImagePath names an image for a person.
func (h *History) ImagePath(position lockstep.Position) string {
	return h.archive.Location.String() + "/" + h.imageName(position)
}

// AddImage does nothing if there is one at that position.
func (h *History) AddImage(ctx context.Context, image ImageSource) error {
	name := h.imageName(image.Position)
	header, err := encodeHeader(name, &image.BackupImage)
	if err != nil {
		return err
	}
	write := func(to io.Writer) error {
		if _, err := to.Write(header); err != nil {
			return err
		}
		encoder := newEncoder(to)
		return errors.Join(image.Copy(encoder), encoder.Close())
	}
	if image.Bytes <= smallImageBytes {
		var object bytes.Buffer
		if err := write(&object); err != nil {
			return err
		}
		err = h.archive.create(ctx, name, bytes.NewReader(object.Bytes()), int64(object.Len()))
	} else {
		from, to := io.Pipe()
		var writing sync.WaitGroup
		writing.Go(func() { to.CloseWithError(write(to)) })
		err = h.archive.create(ctx, name, from, -1)
		_ = from.Close() // it cannot fail
		writing.Wait()
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// HasImage reports whether there is a durable image at a position.
func (h *History) HasImage(ctx context.Context, position lockstep.Position) (bool, error) {
	if _, err := h.Image(ctx, position); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, h.archive.explain("syncing", h.name("images"), h.archive.store.Sync(h.name("images")))
}

// Images lists the positions of those from which the log can be replayed, oldest first. Start is among them, even if it is 0.
func (h *History) Images(ctx context.Context) ([]lockstep.Position, error) {
	numbers, err := h.archive.numbers(ctx, h.name("images"))
	positions := []lockstep.Position{h.Start.Position}
	for _, number := range numbers {
		if position := lockstep.Position(number); position > h.Start.Position && position <= h.End.To.Position {
			positions = append(positions, position)
		}
	}
	return positions, err
}

// Image reads the header of one.
func (h *History) Image(ctx context.Context, position lockstep.Position) (image lockstep.BackupImage, err error) {
	_, err = readHeader(ctx, h.archive, h.imageName(position), &image)
	return image, err
}

// OpenImage gives an image's bytes. Each block has passed a checksum, and the last comes only if the whole matches its digest.
func (h *History) OpenImage(ctx context.Context, position lockstep.Position) (io.ReadCloser, error) {
	r := &imageReader{archive: h.archive, name: h.imageName(position), hash: sha256.New()}
	offset, err := readHeader(ctx, h.archive, r.name, &r.image)
	if err != nil {
		return nil, err
	}
	if r.object.ReadCloser, err = h.archive.open(ctx, r.name, offset, 0); err != nil {
		return nil, err
	}
	r.decoder = s2.NewReader(&r.object)
	return r, nil
}

// VerifyImage reads all of one.
func (h *History) VerifyImage(ctx context.Context, position lockstep.Position) error {
	return h.CopyImage(ctx, position, io.Discard)
}

// CopyImage writes all of one.
func (h *History) CopyImage(ctx context.Context, position lockstep.Position, to io.Writer) error {
	from, err := h.OpenImage(ctx, position)
	if err != nil {
		return err
	}
	defer from.Close()
	_, err = io.Copy(to, from)
	return err
}

type imageReader struct {
	archive *Archive
	name    string
	image   lockstep.BackupImage
	object  watchedReader
	decoder *s2.Reader
	hash    hash.Hash
	size    int64
}

// watchedReader keeps the store's failure, so that a broken connection is not taken for damage.
type watchedReader struct {
	io.ReadCloser
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if err != io.EOF { //nolint:errorlint // a wrapped one is a failure
		w.err = err
	}
	return n, err
}

func (r *imageReader) Read(p []byte) (int, error) {
	n, err := r.decoder.Read(p)
	r.hash.Write(p[:n])
	r.size += int64(n)
	switch {
	case r.object.err != nil:
		return 0, r.archive.explain("reading", r.name, r.object.err)
	case err != nil && (!errors.Is(err, io.EOF) || r.size < r.image.Bytes):
		return 0, r.archive.damaged(r.name, "is cut short, or fails a checksum")
	case r.size >= r.image.Bytes && hex.EncodeToString(r.hash.Sum(nil)) != r.image.Digest:
		return 0, r.archive.damaged(r.name, "does not match its digest")
	}
	return n, err
}

func (r *imageReader) Close() error { return r.object.Close() }
