package streamstore

import (
	"encoding/binary"
	"errors"

	"github.com/lockstep-rsm/lockstep"
)

// Numbers in keys are big-endian, and those in values little-endian. A name has no zero byte. Chunks sort before all
// else, so that a table of other keys does not span them, and have compactions write them again.
//
//	e NAME 0 last number         the chunk
//	h NAME                       a head, and a hole for each range that is missing
//	m                            meta
//	t time NAME 0 last number    the chunk's size, as a uvarint
//	v number                     nothing; the first commit writes 0, and each puts its own in the place of the last
const (
	chunkSpace  = 'e'
	headSpace   = 'h'
	timeSpace   = 't'
	commitSpace = 'v'
)

var metaKey = []byte{'m'}

// formatVersion is the first field of meta in every version.
const formatVersion = 1

type meta struct {
	Version     uint32
	Incarnation lockstep.Incarnation
	// Through is the last entry whose events are stored or, if an image has skipped it, noted as missing.
	Through lockstep.Position
	// Bytes is the size of all chunks.
	Bytes int64
	// Commits counts them.
	Commits uint64
	// KeyBytes is the sum of keyBytes over all chunks. The first release did not store it, and ignores it.
	KeyBytes int64
}

// keyBytes is the most that a chunk's two keys take, in a batch or in a table.
func keyBytes(name string) int64 { return int64(2*len(name) + 48) }

// head is where a stream stands. Each event up to Last is stored, or in a hole, or at most Gone.
type head struct {
	Last uint64
	// No event that has been trimmed, or given up, is numbered above Gone or is later than GoneTime.
	Gone     uint64
	GoneTime int64
}

// Hole is events that an image has made this replica skip: those after After, through Last.
type Hole struct {
	After, Last uint64
	// Time is no earlier than any of them.
	Time int64
}

// record is a value, and never changes its holes in place.
type record struct {
	head
	holes []Hole
}

func (r record) appendTo(b []byte) []byte {
	le := binary.LittleEndian
	b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, r.Last), r.Gone), uint64(r.GoneTime))
	for _, h := range r.holes {
		b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, h.After), h.Last), uint64(h.Time))
	}
	return b
}

func decodeRecord(value []byte) (r record, err error) {
	n, err := binary.Decode(value, binary.LittleEndian, &r.head)
	if err == nil && (len(value)-n)%binary.Size(Hole{}) != 0 {
		return r, errors.New("a stream's record ends in the middle of a hole")
	}
	r.holes = make([]Hole, (len(value)-n)/binary.Size(Hole{}))
	_, holesErr := binary.Decode(value[n:], binary.LittleEndian, r.holes)
	return r, errors.Join(err, holesErr)
}

func appendPlace(key []byte, name string, number uint64) []byte {
	return binary.BigEndian.AppendUint64(append(append(key, name...), 0), number)
}

func commitKey(number uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte{commitSpace}, number)
}

func chunkKey(key []byte, name string, last uint64) []byte {
	return appendPlace(append(key, chunkSpace), name, last)
}

// timeKey flips the sign, so that the keys sort as the times do.
func timeKey(key []byte, time int64, name string, last uint64) []byte {
	return appendPlace(binary.BigEndian.AppendUint64(append(key, timeSpace), uint64(time)^1<<63), name, last)
}

// splitChunkKey is for the bounds of a table, which may be keys of any kind.
func splitChunkKey(key []byte) (name string, last uint64, ok bool) {
	if len(key) < 10 || key[0] != chunkSpace || key[len(key)-9] != 0 {
		return "", 0, false
	}
	return string(key[1 : len(key)-9]), binary.BigEndian.Uint64(key[len(key)-8:]), true
}

func splitTimeKey(key []byte) (time int64, name string, last uint64) {
	return int64(binary.BigEndian.Uint64(key[1:]) ^ 1<<63), string(key[9 : len(key)-9]), binary.BigEndian.Uint64(key[len(key)-8:])
}
