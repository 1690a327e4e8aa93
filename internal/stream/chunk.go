package stream

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/run"
)

// A chunk is events that one entry has published to one stream. It is, in little-endian:
//
//	first number:u64  entry:u64  time:i64  count:u32  size:u32  a run of that size
//
// Each item of the run is a u32, twice the index of the hook plus 1 for its last event, and the payload.
// Every replica cuts the same chunks, so one can fill a hole in another's history.
const (
	headerBytes = 32
	markBytes   = 4
	// ChunkBytes is where a chunk is full. The event that reaches it is the chunk's last.
	ChunkBytes = 64 << 10
)

// Chunk is a decoded chunk. Its events point into the encoding.
type Chunk struct {
	Entry  lockstep.Position
	Time   int64
	Events run.Run
}

// Last is the number of the chunk's last event.
func (c *Chunk) Last() uint64 { return c.Events.First + uint64(c.Events.Count) - 1 }

var errMalformed = errors.New("a chunk of events is malformed")

// Peek reads a chunk that this process has built, or that has passed Cut.
func Peek(chunk []byte) Chunk {
	le := binary.LittleEndian
	return Chunk{
		Entry: lockstep.Position(le.Uint64(chunk[8:])), Time: int64(le.Uint64(chunk[16:])),
		Events: run.Run{First: le.Uint64(chunk), Count: le.Uint32(chunk[24:]), Bytes: chunk[headerBytes:]},
	}
}

// Cut verifies the first of several chunks, and splits it off.
func Cut(chunks []byte) (chunk, rest []byte, err error) {
	if len(chunks) < headerBytes || int64(binary.LittleEndian.Uint32(chunks[28:])) > int64(len(chunks)-headerBytes) {
		return nil, nil, errMalformed
	}
	chunk, rest = Split(chunks)
	if c := Peek(chunk); c.Events.First == 0 || c.Last() < c.Events.First || c.Events.Check(markBytes, math.MaxInt32) != nil {
		return nil, nil, errMalformed
	}
	return chunk, rest, nil
}

// Split is Cut for chunks that have passed it before.
func Split(chunks []byte) (chunk, rest []byte) {
	end := headerBytes + int(binary.LittleEndian.Uint32(chunks[28:]))
	return chunks[:end:end], chunks[end:]
}

// Next removes the first event. The chunk must not be empty.
func (c *Chunk) Next(incarnation lockstep.Incarnation) lockstep.Event {
	number := c.Events.First
	item := c.Events.Next()
	mark := binary.LittleEndian.Uint32(item)
	return lockstep.Event{
		Cursor: lockstep.Cursor{Incarnation: uint64(incarnation), Number: number}, Time: time.Unix(0, c.Time).UTC(),
		Cause: lockstep.CallPosition{Entry: c.Entry, Index: mark >> 1}, Last: mark&1 == 1, Payload: item[markBytes:],
	}
}

// Builder makes the chunks of one entry and stream, one after another in one buffer.
type Builder struct {
	buf []byte
	// starts holds each chunk's offset. The last is still open, and has count events.
	starts []int
	count  uint32
	// full is the length of buf from which an event needs a new chunk. It is 0 while none is open.
	full int
	// mark is that of the latest event, and markAt is its offset. That mark is always odd, so 0 is none.
	mark   uint32
	markAt int
}

// Add appends an event, as the last of its cause until another comes.
func (b *Builder) Add(number uint64, cause lockstep.CallPosition, now int64, payload []byte) {
	mark := cause.Index<<1 | 1
	if mark == b.mark {
		b.buf[b.markAt] = byte(mark) &^ 1
	}
	if len(b.buf) >= b.full {
		b.open(number, cause.Entry, now)
	}
	at, size := len(b.buf), run.Overhead+markBytes+len(payload)
	if size > cap(b.buf)-at {
		b.buf = slices.Grow(b.buf, size)
	}
	b.buf = b.buf[:at+size]
	b.mark, b.markAt, b.count = mark, at+run.Overhead, b.count+1
	item := b.buf[at:]
	binary.LittleEndian.PutUint64(item, uint64(mark)<<32|uint64(markBytes+len(payload)))
	copy(item[run.Overhead+markBytes:], payload)
}

// open ends the open chunk, if there is one, and begins the next.
func (b *Builder) open(first uint64, entry lockstep.Position, now int64) {
	b.seal()
	b.starts, b.full = append(b.starts, len(b.buf)), len(b.buf)+ChunkBytes
	le := binary.LittleEndian
	b.buf = le.AppendUint64(le.AppendUint64(le.AppendUint64(le.AppendUint64(b.buf, first), uint64(entry)), uint64(now)), 0)
}

func (b *Builder) seal() {
	if b.count > 0 {
		open := b.buf[b.starts[len(b.starts)-1]:]
		binary.LittleEndian.PutUint32(open[24:], b.count)
		binary.LittleEndian.PutUint32(open[28:], uint32(len(open)-headerBytes))
		b.count = 0
	}
}

// keptBytes is the largest buffer that outlasts its entry.
const keptBytes = 2 << 20

// Finish appends the chunks to a list, and empties the builder. They are valid until the next Add.
func (b *Builder) Finish(list []Output, stream string) []Output {
	b.seal()
	b.starts = append(b.starts, len(b.buf))
	for i, end := range b.starts[1:] {
		list = append(list, Output{Stream: stream, Chunk: b.buf[b.starts[i]:end]})
	}
	b.buf, b.starts, b.full, b.mark = b.buf[:0], b.starts[:0], 0, 0
	if cap(b.buf) > keptBytes {
		b.buf = nil
	}
	return list
}
