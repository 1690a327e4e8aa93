package archive

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"strconv"
)

// Every object starts with a header: "LSARCHIV" version:u32 length:u32 crc:u32, and that much JSON.
const (
	magic       = "LSARCHIV"
	version     = 1
	prefixBytes = len(magic) + 12
	// usualHeaderBytes is fetched in the hope that it holds the whole header.
	usualHeaderBytes = 4 << 10
	maxHeaderBytes   = 16 << 20
)

var (
	// ErrDamaged matches the error for an object that is missing, or is not as it was written.
	ErrDamaged = errors.New("the archive is damaged")
	// ErrForeign matches the error for another cluster's archive.
	ErrForeign = errors.New("the archive is another cluster's")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// header is the JSON of an object. The name in it shows an object that has been copied to another place.
type header[T any] struct {
	Name    string `json:"name"`
	Content *T     `json:"content"`
}

func encodeHeader[T any](name string, content *T) ([]byte, error) {
	text, err := json.Marshal(header[T]{Name: name, Content: content})
	le := binary.LittleEndian
	prefix := le.AppendUint32(le.AppendUint32(le.AppendUint32([]byte(magic), version), uint32(len(text))), crc32.Checksum(text, castagnoli))
	return append(prefix, text...), err
}

// createHeader stores an object that is only a header.
func createHeader[T any](ctx context.Context, a *Archive, name string, content *T) error {
	encoded, err := encodeHeader(name, content)
	if err != nil {
		return err
	}
	return a.create(ctx, name, bytes.NewReader(encoded), int64(len(encoded)))
}

// readHeader returns the offset of what follows. Its error for a missing object matches both ErrDamaged and fs.ErrNotExist.
func readHeader[T any](ctx context.Context, a *Archive, name string, into *T) (int64, error) {
	b, err := a.read(ctx, name, 0, usualHeaderBytes)
	if err != nil {
		return 0, err
	}
	le := binary.LittleEndian
	if len(b) < prefixBytes || string(b[:len(magic)]) != magic {
		return 0, a.damaged(name, "does not start with a header")
	}
	format, size, sum := le.Uint32(b[8:]), int64(le.Uint32(b[12:])), le.Uint32(b[16:])
	if format != version {
		return 0, a.damaged(name, "has format version %d, and this build reads version %d", format, version)
	}
	end := int64(prefixBytes) + size
	if size <= maxHeaderBytes && end > usualHeaderBytes {
		if b, err = a.read(ctx, name, 0, end); err != nil {
			return 0, err
		}
	}
	if end > int64(len(b)) || crc32.Checksum(b[prefixBytes:end], castagnoli) != sum {
		return 0, a.damaged(name, "has a header that fails its checksum")
	}
	h := header[T]{Content: into}
	if err := json.Unmarshal(b[prefixBytes:end], &h); err != nil {
		return 0, a.damaged(name, "has a header that cannot be decoded: %v", err)
	} else if h.Name != name {
		return 0, a.damaged(name, "was written as %+q, so it belongs to another place, history or cluster", h.Name)
	}
	return end, nil
}

func (a *Archive) open(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	object, err := a.store.Open(ctx, name, offset, length)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missingError{a.damaged(name, "is missing")}
	}
	return object, a.explain("reading", name, err)
}

// read takes memory only as the bytes come, beyond the usual size of a segment.
func (a *Archive) read(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	object, err := a.open(ctx, name, offset, length)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	content := bytes.NewBuffer(make([]byte, 0, min(length, usualPartBytes)+bytes.MinRead))
	_, err = content.ReadFrom(io.LimitReader(object, length))
	return content.Bytes(), a.explain("reading", name, err)
}

func (a *Archive) create(ctx context.Context, name string, content io.Reader, size int64) error {
	return a.explain("writing", name, a.store.Create(ctx, name, content, size))
}

// numbers lists the objects of a folder that are named by a number, and ignores the rest.
func (a *Archive) numbers(ctx context.Context, folder string) (numbers []uint64, _ error) {
	names, err := a.store.List(ctx, folder)
	for _, name := range names {
		if number, err := strconv.ParseUint(name, 10, 64); err == nil && name == numbered(number) {
			numbers = append(numbers, number)
		}
	}
	return numbers, a.explain("listing", folder, err)
}

func numbered[N ~uint64](number N) string { return fmt.Sprintf("%020d", number) }

func (a *Archive) explain(doing, name string, err error) error {
	if err != nil {
		return fmt.Errorf("%s %s/%s: %w", doing, a.Location, name, err)
	}
	return nil
}

func (a *Archive) damaged(name, format string, args ...any) error {
	return fmt.Errorf("%w: %s/%s %s", ErrDamaged, a.Location, name, fmt.Sprintf(format, args...))
}

type missingError struct{ error }

func (e missingError) Unwrap() []error { return []error{e.error, fs.ErrNotExist} }
