package wire

import (
	"encoding/binary"
	"fmt"
	"io"
)

const (
	sizePrefix     = 4
	minReadBuffer  = 1 << 10
	busyReadBuffer = 256 << 10
)

// Reader cuts a stream into frames. Unlike a bufio.Reader its buffer follows the traffic: it grows
// only as bytes really arrive, and Shrink gives it up, so thousands of idle connections stay cheap.
type Reader struct {
	from io.Reader
	// buf[start:] has been read from the stream, and not yet returned.
	buf   []byte
	start int
}

// NewReader returns a Reader of from.
func NewReader(from io.Reader) *Reader { return &Reader{from: from} }

// Next returns the next frame, which is valid until the next call.
func (r *Reader) Next(maxBytes int) (Frame, error) {
	if err := r.fill(sizePrefix); err != nil {
		return Frame{}, err
	}
	size := int64(binary.LittleEndian.Uint32(r.buf[r.start:]))
	if size > int64(maxBytes) {
		return Frame{}, fmt.Errorf("%w: %d bytes is above the limit of %d", ErrMalformed, size, maxBytes)
	}
	if err := r.fill(sizePrefix + int(size)); err != nil {
		return Frame{}, err
	}
	from := r.start + sizePrefix
	r.start = from + int(size)
	return Decode(r.buf[from:r.start:r.start])
}

// Shrink gives up a large buffer if nothing waits in it.
func (r *Reader) Shrink() {
	if r.start == len(r.buf) && cap(r.buf) > ControlBytes {
		r.buf, r.start = nil, 0
	}
}

func (r *Reader) fill(need int) error {
	for len(r.buf)-r.start < need {
		if r.start > 0 || len(r.buf) == cap(r.buf) {
			into := r.buf[:0]
			if len(r.buf) == cap(r.buf) && cap(r.buf) < max(need, busyReadBuffer) {
				into = make([]byte, 0, max(2*cap(r.buf), minReadBuffer))
			}
			r.buf, r.start = append(into, r.buf[r.start:]...), 0
		}
		n, err := io.ReadAtLeast(r.from, r.buf[len(r.buf):cap(r.buf)], 1)
		if err != nil {
			return err
		}
		r.buf = r.buf[:len(r.buf)+n]
	}
	return nil
}
