package transport

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	pb "github.com/lni/dragonboat/v4/raftpb"
)

// A frame is, in little-endian:
//
//	meta length:u32  data length:u32  CRC-32 of meta and data:u32  meta  data
//
// Meta is the messages' fields, and data is their entries' commands. So entries go from the log to the socket in one
// writev, and from the socket to the log, without a copy. The polynomial is IEEE's, for which Go has the widest vector code.
const (
	frameHeader = 12
	// maxFrameBytes is above a link's full queue, plus dragonboat's largest message: 64 MiB and an entry.
	maxFrameBytes = 160 << 20
	// trustedBytes is the most that is allocated for bytes that have yet to arrive.
	trustedBytes = 4 << 20
)

// frameEncoder makes frames. Each is in parts, and is valid until the next.
type frameEncoder struct {
	// meta starts with room for the header.
	meta  []byte
	parts [][]byte
}

func (e *frameEncoder) begin() {
	e.meta, e.parts = slices.Grow(e.meta[:0], frameHeader)[:frameHeader], append(e.parts[:0], nil)
}

func (e *frameEncoder) messages(frame Frame) [][]byte {
	e.begin()
	e.meta, e.parts = appendMessages(e.meta, e.parts, frame)
	return e.finish()
}

// finish fills in the header, for meta and the data in parts[1:].
func (e *frameEncoder) finish() [][]byte {
	e.parts[0] = e.meta
	crc, dataSize := crc32.ChecksumIEEE(e.meta[frameHeader:]), 0
	for _, data := range e.parts[1:] {
		crc, dataSize = crc32.Update(crc, crc32.IEEETable, data), dataSize+len(data)
	}
	binary.LittleEndian.PutUint32(e.meta, uint32(len(e.meta)-frameHeader))
	binary.LittleEndian.PutUint32(e.meta[4:], uint32(dataSize))
	binary.LittleEndian.PutUint32(e.meta[8:], crc)
	return e.parts
}

var errBadFrame = errors.New("bad frame")

type frameReader struct {
	from     io.Reader
	header   [frameHeader]byte
	meta     []byte
	messages []pb.Message
}

// read leaves a frame's meta in r.meta, and returns its data in memory that is never reused.
func (r *frameReader) read() (data []byte, err error) {
	if _, err := io.ReadFull(r.from, r.header[:]); err != nil {
		return nil, err
	}
	metaSize, dataSize := binary.LittleEndian.Uint32(r.header[:]), binary.LittleEndian.Uint32(r.header[4:])
	if size := int64(metaSize) + int64(dataSize); size > maxFrameBytes {
		return nil, fmt.Errorf("%w: %d bytes is above the limit of %d", errBadFrame, size, maxFrameBytes)
	}
	if r.meta, err = r.readClaimed(r.meta[:0], int(metaSize)); err != nil {
		return nil, err
	}
	if data, err = r.readClaimed([]byte{}, int(dataSize)); err != nil {
		return nil, err
	}
	if crc32.Update(crc32.ChecksumIEEE(r.meta), crc32.IEEETable, data) != binary.LittleEndian.Uint32(r.header[8:]) {
		return nil, fmt.Errorf("%w: it fails its checksum", errBadFrame)
	}
	return data, nil
}

// readClaimed grows an empty buffer to size only as the bytes come, since no checksum has vouched for size yet.
func (r *frameReader) readClaimed(into []byte, size int) ([]byte, error) {
	for have := 0; have < size; have = len(into) {
		more := min(size-have, max(3*have, trustedBytes))
		into = slices.Grow(into, more)[:have+more]
		if _, err := io.ReadFull(r.from, into[have:]); err != nil {
			return nil, err
		}
	}
	return into, nil
}

// readMessages returns a frame that is valid until the next, but for its entries, which stay.
func (r *frameReader) readMessages() (Frame, error) {
	clear(r.messages)
	data, err := r.read()
	if err != nil {
		return Frame{}, err
	}
	frame, err := parseMessages(r.meta, data, r.messages)
	r.messages = frame.Messages
	return frame, err
}
