package transport

import (
	"encoding/binary"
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
// For messages, meta is a MessageBatch in dragonboat's encoding in which each entry's command is
// replaced by its length, a u32; data is those commands. So entries go from the log to the socket in
// one writev, and from the socket to the log, without a copy. For a snapshot, meta is a Chunk and data
// is its bytes.
const (
	frameHeader = 12
	// maxFrameBytes is above dragonboat's largest batch: 64 MiB, plus one message of 64 MiB and an entry.
	maxFrameBytes = 160 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type frameWriter struct {
	meta    []byte
	vector  net.Buffers
	unsent  net.Buffers // WriteTo consumes its receiver, so it gets a copy of vector's header
	shell   pb.MessageBatch
	entries []pb.Entry
	lengths []byte
}

func (w *frameWriter) writeMessages(to io.Writer, batch pb.MessageBatch) error {
	requests := append(w.shell.Requests[:0], batch.Requests...)
	w.shell, w.shell.Requests = batch, requests
	w.vector, w.entries, w.lengths = append(w.vector[:0], nil), w.entries[:0], w.lengths[:0]
	for i := range requests {
		first := len(w.entries)
		for _, entry := range requests[i].Entries {
			w.vector = append(w.vector, entry.Cmd)
			w.lengths = binary.LittleEndian.AppendUint32(w.lengths, uint32(len(entry.Cmd)))
			entry.Cmd = w.lengths[len(w.lengths)-4:]
			w.entries = append(w.entries, entry)
		}
		requests[i].Entries = w.entries[first:]
	}
	return w.write(to, &w.shell, w.shell.SizeUpperLimit())
}

func (w *frameWriter) writeChunk(to io.Writer, chunk pb.Chunk) error {
	w.vector = append(w.vector[:0], nil, chunk.Data)
	chunk.Data = nil
	return w.write(to, &chunk, chunk.Size())
}

// write sends meta, and the data in vector[1:].
func (w *frameWriter) write(to io.Writer, meta pb.Marshaler, maxSize int) error {
	w.meta = slices.Grow(w.meta[:0], frameHeader+maxSize)[:frameHeader+maxSize]
	size, err := meta.MarshalTo(w.meta[frameHeader:])
	if err != nil {
		return err
	}
	w.vector[0] = w.meta[:frameHeader+size]
	crc, dataSize := crc32.Checksum(w.vector[0][frameHeader:], castagnoli), 0
	for _, data := range w.vector[1:] {
		crc, dataSize = crc32.Update(crc, castagnoli, data), dataSize+len(data)
	}
	binary.LittleEndian.PutUint32(w.meta, uint32(size))
	binary.LittleEndian.PutUint32(w.meta[4:], uint32(dataSize))
	binary.LittleEndian.PutUint32(w.meta[8:], crc)
	w.unsent = w.vector
	_, err = w.unsent.WriteTo(to)
	clear(w.vector)
	return err
}

var errBadFrame = errors.New("bad frame")

type frameReader struct {
	from   io.Reader
	header [frameHeader]byte
	meta   []byte
}

// read decodes a frame's meta into the given value, and returns its data in memory that is never reused.
func (r *frameReader) read(into pb.Unmarshaler) (data []byte, err error) {
	if _, err := io.ReadFull(r.from, r.header[:]); err != nil {
		return nil, err
	}
	metaSize, dataSize := binary.LittleEndian.Uint32(r.header[:]), binary.LittleEndian.Uint32(r.header[4:])
	if size := int64(metaSize) + int64(dataSize); size > maxFrameBytes {
		return nil, fmt.Errorf("%w: %d bytes is above the limit of %d", errBadFrame, size, maxFrameBytes)
	}
	r.meta, data = slices.Grow(r.meta[:0], int(metaSize))[:metaSize], make([]byte, dataSize)
	for _, part := range [][]byte{r.meta, data} {
		if _, err := io.ReadFull(r.from, part); err != nil {
			return nil, err
		}
	}
	if crc32.Update(crc32.Checksum(r.meta, castagnoli), castagnoli, data) != binary.LittleEndian.Uint32(r.header[8:]) {
		return nil, fmt.Errorf("%w: it fails its checksum", errBadFrame)
	}
	// Dragonboat's decoders index past the end of some malformed input.
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("%w: %v", errBadFrame, value)
		}
	}()
	if err := into.Unmarshal(r.meta); err != nil {
		return nil, fmt.Errorf("%w: %w", errBadFrame, err)
	}
	return data, nil
}

func (r *frameReader) readMessages() (pb.MessageBatch, error) {
	var batch pb.MessageBatch
	data, err := r.read(&batch)
	if err != nil {
		return batch, err
	}
	for i := range batch.Requests {
		entries := batch.Requests[i].Entries
		for j := range entries {
			if len(entries[j].Cmd) != 4 || int64(binary.LittleEndian.Uint32(entries[j].Cmd)) > int64(len(data)) {
				return batch, fmt.Errorf("%w: an entry ends beyond the data", errBadFrame)
			}
			size := binary.LittleEndian.Uint32(entries[j].Cmd)
			entries[j].Cmd, data = data[:size:size], data[size:]
		}
	}
	return batch, nil
}

func (r *frameReader) readChunk() (pb.Chunk, error) {
	var chunk pb.Chunk
	data, err := r.read(&chunk)
	chunk.Data = data
	return chunk, err
}
