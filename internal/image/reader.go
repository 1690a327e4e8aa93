package image

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// ErrVersion marks an image that a newer build wrote.
var ErrVersion = errors.New("this build reads version")

// Reader reads an image. It hands out no byte before that byte's chunk has passed its checksum.
type Reader struct {
	Header Header

	from    io.Reader
	section Section // the one being read; the loaded chunk may already belong to the next
	chunk   []byte
	unread  []byte
	crc     uint32
	err     error
}

// NewReader reads the header of an image.
func NewReader(from io.Reader) (*Reader, error) {
	var start [len(magic) + 1]byte
	if _, err := io.ReadFull(from, start[:]); err != nil {
		return nil, fmt.Errorf("reading the start of the image: %w", err)
	}
	if string(start[:len(magic)]) != magic {
		return nil, errors.New("not a Lockstep image")
	}
	if got := start[len(magic)]; got != version {
		return nil, fmt.Errorf("the image has format version %d, and %w %d", got, ErrVersion, version)
	}
	r := &Reader{from: from, chunk: make([]byte, chunkHeader, firstBuffer)}
	r.load()
	if err := r.Begin(header); err != nil {
		return nil, err
	}
	var fields headerFields
	if err := binary.Read(r, binary.LittleEndian, &fields); err != nil {
		return nil, fmt.Errorf("reading the image's header: %w", err)
	}
	name, err := io.ReadAll(r)
	r.Header = Header{Position: fields.Position, AppVersion: fields.AppVersion, Digest: fields.Digest}
	r.Header.Cluster.Name, r.Header.Cluster.Incarnation = string(name), fields.Incarnation
	return r, err
}

// Begin skips what is left of the present section. The next must be s.
func (r *Reader) Begin(s Section) error {
	if _, err := io.Copy(io.Discard, r); err != nil {
		return err
	}
	r.section = Section(r.chunk[0])
	if r.section != s {
		return fmt.Errorf("the image has section %d where %d is expected", r.section, s)
	}
	return nil
}

// Read reads the present section, and returns io.EOF at its end.
func (r *Reader) Read(p []byte) (int, error) {
	for r.err == nil && Section(r.chunk[0]) == r.section {
		if len(r.unread) > 0 {
			n := copy(p, r.unread)
			r.unread = r.unread[n:]
			return n, nil
		}
		r.load()
	}
	if r.err != nil {
		return 0, r.err
	}
	return 0, io.EOF
}

// Finish returns nil if the image is whole to its end.
func (r *Reader) Finish() error { return r.Begin(end) }

func (r *Reader) load() {
	if !r.fill(r.chunk[:chunkHeader]) {
		return
	}
	size := binary.LittleEndian.Uint32(r.chunk[1:])
	if size > chunkBytes {
		r.err = fmt.Errorf("the image is damaged: a chunk claims %d bytes", size)
		return
	}
	r.chunk = slices.Grow(r.chunk, int(size))
	chunk := r.chunk[:chunkHeader+size]
	if !r.fill(chunk[chunkHeader:]) {
		return
	}
	r.crc = checksum(r.crc, chunk)
	if r.crc != binary.LittleEndian.Uint32(chunk[5:]) {
		r.err = errors.New("the image is damaged: a chunk fails its checksum")
		return
	}
	r.unread = chunk[chunkHeader:]
}

// fill never leaves io.EOF as the error: the service would take that for the end of its bytes.
func (r *Reader) fill(p []byte) bool {
	_, r.err = io.ReadFull(r.from, p)
	if errors.Is(r.err, io.EOF) || errors.Is(r.err, io.ErrUnexpectedEOF) {
		r.err = errors.New("the image is damaged: it ends early")
	}
	return r.err == nil
}
