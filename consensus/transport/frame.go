package transport

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"

	pb "github.com/lni/dragonboat/v4/raftpb"
)

// A frame is, in little-endian:
//
//	meta length:u32  data length:u32  CRC-32C of meta and data:u32  meta  data
//
// For messages, meta is their fields, and data is their entries' commands. So entries go from the log
// to the socket in one writev, and from the socket to the log, without a copy. For a snapshot, meta is
// a Chunk in JSON and data is its bytes.
const (
	frameHeader = 12
	// maxFrameBytes is above dragonboat's largest batch: 64 MiB, plus one message of 64 MiB and an entry.
	maxFrameBytes = 160 << 20
	// maxChunkMeta is far above a chunk's fields and the members that it lists, with all that were ever removed.
	maxChunkMeta = 1 << 20
	// trustedBytes is the most that is allocated for bytes that have yet to arrive.
	trustedBytes = 4 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type frameWriter struct {
	// meta starts with room for the header.
	meta   []byte
	vector net.Buffers
	unsent net.Buffers // WriteTo consumes its receiver, so it gets a copy of vector's header
}

func (w *frameWriter) begin() {
	w.meta, w.vector = slices.Grow(w.meta[:0], frameHeader)[:frameHeader], append(w.vector[:0], nil)
}

func (w *frameWriter) writeMessages(to io.Writer, batch pb.MessageBatch) error {
	w.begin()
	w.meta, w.vector = appendMessages(w.meta, w.vector, batch)
	return w.write(to)
}

func (w *frameWriter) writeChunk(to io.Writer, chunk pb.Chunk) error {
	w.begin()
	w.vector, chunk.Data = append(w.vector, chunk.Data), nil
	meta, err := json.Marshal(chunk)
	if err != nil {
		return err
	}
	w.meta = append(w.meta, meta...)
	return w.write(to)
}

// write sends meta, and the data in vector[1:].
func (w *frameWriter) write(to io.Writer) error {
	w.vector[0] = w.meta
	crc, dataSize := crc32.Checksum(w.meta[frameHeader:], castagnoli), 0
	for _, data := range w.vector[1:] {
		crc, dataSize = crc32.Update(crc, castagnoli, data), dataSize+len(data)
	}
	binary.LittleEndian.PutUint32(w.meta, uint32(len(w.meta)-frameHeader))
	binary.LittleEndian.PutUint32(w.meta[4:], uint32(dataSize))
	binary.LittleEndian.PutUint32(w.meta[8:], crc)
	w.unsent = w.vector
	_, err := w.unsent.WriteTo(to)
	clear(w.vector)
	return err
}

var errBadFrame = errors.New("bad frame")

type frameReader struct {
	from   io.Reader
	header [frameHeader]byte
	meta   []byte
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
	if crc32.Update(crc32.Checksum(r.meta, castagnoli), castagnoli, data) != binary.LittleEndian.Uint32(r.header[8:]) {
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

func (r *frameReader) readMessages() (pb.MessageBatch, error) {
	data, err := r.read()
	if err != nil {
		return pb.MessageBatch{}, err
	}
	return parseMessages(r.meta, data)
}

func (r *frameReader) readChunk() (chunk pb.Chunk, err error) {
	data, err := r.read()
	if err != nil {
		return chunk, err
	}
	if len(r.meta) > maxChunkMeta {
		return chunk, fmt.Errorf("%w: a chunk's fields take %d bytes", errBadFrame, len(r.meta))
	}
	if err := json.Unmarshal(r.meta, &chunk); err != nil {
		return chunk, fmt.Errorf("%w: %w", errBadFrame, err)
	}
	chunk.Data = data
	return chunk, nil
}
