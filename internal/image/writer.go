package image

import (
	"encoding/binary"
	"io"
)

// Writer writes an image. The first error sticks, and Close returns it, so a service that ignores
// the result of Write cannot leave a short image behind.
type Writer struct {
	to    io.Writer
	chunk []byte
	crc   uint32
	err   error
}

// NewWriter starts an image.
func NewWriter(to io.Writer, h Header) *Writer {
	w := &Writer{to: to, chunk: make([]byte, chunkHeader, firstBuffer)}
	w.chunk[0] = byte(header)
	_, w.err = to.Write(append([]byte(magic), version))
	if w.err == nil {
		w.chunk, w.err = binary.Append(w.chunk, binary.LittleEndian, headerFields{h.Cluster.Incarnation, h.Position, h.AppVersion, h.Digest})
		w.chunk = append(w.chunk, h.Cluster.Name...)
	}
	return w
}

// Begin ends the present section and starts the next.
func (w *Writer) Begin(s Section) {
	w.flush()
	w.chunk[0] = byte(s)
}

// Write adds to the present section.
func (w *Writer) Write(p []byte) (int, error) {
	written := 0
	for written < len(p) && w.err == nil {
		if len(w.chunk) == chunkHeader+chunkBytes {
			w.flush()
		}
		n := min(len(p)-written, chunkHeader+chunkBytes-len(w.chunk))
		w.chunk = append(w.chunk, p[written:written+n]...)
		written += n
	}
	return written, w.err
}

// Close ends the image.
func (w *Writer) Close() error {
	w.Begin(end)
	w.flush()
	err := w.err
	if err == nil {
		w.err = io.ErrClosedPipe
	}
	return err
}

func (w *Writer) flush() {
	if w.err == nil {
		binary.LittleEndian.PutUint32(w.chunk[1:], uint32(len(w.chunk)-chunkHeader))
		w.crc = checksum(w.crc, w.chunk)
		binary.LittleEndian.PutUint32(w.chunk[5:], w.crc)
		_, w.err = w.to.Write(w.chunk)
	}
	w.chunk = w.chunk[:chunkHeader]
}
