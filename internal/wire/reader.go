package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"math/bits"
	"sync"
	"sync/atomic"
)

const sizePrefix = 4

// readBuffers[i] holds buffers of 2^i bytes. The largest takes a full run with room to spare.
var readBuffers [20]sync.Pool

// Reader cuts a stream into frames. It waits for the next with a small buffer of its own, and borrows a
// larger one only while more than that has arrived, so thousands of connections stay cheap. Beyond that
// it grows only as bytes really come, whatever size a frame claims.
type Reader struct {
	from io.Reader
	// buf[start:] has been read from the stream, and not yet returned.
	buf      []byte
	start    int
	own      [1 << 10]byte
	borrowed *[]byte
	arrived  atomic.Uint64
}

// Arrived counts the bytes that have come. Any goroutine may call it.
func (r *Reader) Arrived() uint64 { return r.arrived.Load() }

// NewReader returns a Reader of from.
func NewReader(from io.Reader) *Reader { return &Reader{from: from} }

// Await returns the size of the next frame, once that and as many of its bytes as part have arrived.
// It ends the life of the frame before.
func (r *Reader) Await(maxBytes, part int) (int, error) {
	if r.start == len(r.buf) {
		r.moveTo(r.own[:0], nil)
	}
	if err := r.fill(sizePrefix); err != nil {
		return 0, err
	}
	size := int64(binary.LittleEndian.Uint32(r.buf[r.start:]))
	if size > int64(maxBytes) {
		return 0, fmt.Errorf("%w: %d bytes is above the limit of %d", ErrMalformed, size, maxBytes)
	}
	return int(size), r.fill(sizePrefix + min(int(size), part))
}

// Next returns the next frame, which is valid until the next call.
func (r *Reader) Next(maxBytes int) (Frame, error) {
	size, err := r.Await(maxBytes, maxBytes)
	if err != nil {
		return Frame{}, err
	}
	from := r.start + sizePrefix
	r.start = from + size
	return Decode(r.buf[from:r.start:r.start])
}

func (r *Reader) fill(need int) error {
	for len(r.buf)-r.start < need {
		if len(r.buf) == cap(r.buf) {
			r.makeRoom(need)
		}
		n, err := io.ReadAtLeast(r.from, r.buf[len(r.buf):cap(r.buf)], 1)
		if err != nil {
			return err
		}
		r.buf = r.buf[:len(r.buf)+n]
		r.arrived.Add(uint64(n))
	}
	return nil
}

func (r *Reader) makeRoom(need int) {
	class := min(bits.Len(uint(need)), len(readBuffers)-1)
	switch {
	case cap(r.buf) < 1<<class:
		borrowed, _ := readBuffers[class].Get().(*[]byte)
		if borrowed == nil {
			borrowed = new(make([]byte, 0, 1<<class))
		}
		r.moveTo(*borrowed, borrowed)
	case r.start == 0:
		// With no room beyond the frame, such a buffer is given up as soon as the frame has been used.
		r.moveTo(make([]byte, 0, min(4*cap(r.buf), need)), nil)
	default:
		r.buf, r.start = append(r.buf[:0], r.buf[r.start:]...), 0
	}
}

func (r *Reader) moveTo(into []byte, borrowed *[]byte) {
	r.buf, r.start = append(into, r.buf[r.start:]...), 0
	if r.borrowed != nil {
		readBuffers[bits.Len(uint(cap(*r.borrowed)))-1].Put(r.borrowed)
	}
	r.borrowed = borrowed
}
