package log

import (
	"crypto/rand"
	"encoding/binary"
	"hash/crc32"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	formatVersion = 1
	segmentMagic  = "LKSTPSEG"
	tailMagic     = "LKSTPTAI"

	// headerSize is the size of file and frame headers, and the alignment of frames. So no header
	// straddles a sector, and a power cut leaves each wholly old or wholly new.
	headerSize     = 64
	headerSumAt    = headerSize - 4
	recordOverhead = 57
	maxBodySize    = 1<<31 - 1<<20
	pageSize       = 4096
)

const (
	flagMarker = 1 << iota // the body's first record is the marker
	flagLast               // the last frame of its segment; the next segment exists
	flagSeal               // says nothing but that all before it was durable
	knownFlags = flagMarker | flagLast | flagSeal
)

var le = binary.LittleEndian

// salt tells one use of a file from every other. It is unpredictable, so that no payload can
// pass for a frame.
type salt uint64

func newSalt() salt { return salt(random()) }

func random() uint64 {
	var b [8]byte
	rand.Read(b[:])
	return le.Uint64(b[:])
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// fileHeader starts every file. The places of the magic, the version and the checksum are the same
// in all versions, so that a newer file can be told from a damaged one.
type fileHeader struct {
	magic    string
	version  uint32
	salt     salt
	number   uint64            // a segment's sequence number, or a tail's first index
	previous salt              // segments: the salt of the one before
	last     lockstep.Position // tails, in the place of previous
	owner    ids.Directory
	epoch    lockstep.Position // tails
}

func (h fileHeader) put(b []byte) {
	copy(b, h.magic)
	le.PutUint32(b[8:], h.version)
	le.PutUint32(b[12:], 0)
	le.PutUint64(b[16:], uint64(h.salt))
	le.PutUint64(b[24:], h.number)
	le.PutUint64(b[32:], uint64(h.previous)|uint64(h.last))
	le.PutUint64(b[40:], uint64(h.owner))
	le.PutUint64(b[48:], uint64(h.epoch))
	le.PutUint32(b[56:], 0)
	le.PutUint32(b[headerSumAt:], crc32.Checksum(b[:headerSumAt], castagnoli))
}

func parseFileHeader(b []byte) (fileHeader, bool) {
	if len(b) < headerSize || le.Uint32(b[headerSumAt:]) != crc32.Checksum(b[:headerSumAt], castagnoli) {
		return fileHeader{}, false
	}
	h := fileHeader{
		magic:   string(b[:8]),
		version: le.Uint32(b[8:]),
		salt:    salt(le.Uint64(b[16:])),
		number:  le.Uint64(b[24:]),
		owner:   ids.Directory(le.Uint64(b[40:])),
		epoch:   lockstep.Position(le.Uint64(b[48:])),
	}
	if h.magic == tailMagic {
		h.last = lockstep.Position(le.Uint64(b[32:]))
	} else {
		h.previous = salt(le.Uint64(b[32:]))
	}
	return h, true
}

// frameHeader precedes a body of records.
type frameHeader struct {
	flags    uint32
	bodySize int64
	bodySum  uint32
	state    State
	start    lockstep.Position // the first entry's index; with no entries, the index that comes next
	epoch    lockstep.Position // a change of epoch is an install
}

// size is the distance to the next frame.
func (h frameHeader) size() int64 { return headerSize + roundUp(h.bodySize, headerSize) }

// put completes a frame whose records are already in b, and zeroes the rest of b.
func (h frameHeader) put(b []byte, s salt, offset int64) {
	le.PutUint64(b, uint64(s))
	le.PutUint32(b[8:], h.flags)
	le.PutUint32(b[12:], uint32(h.bodySize))
	le.PutUint64(b[16:], uint64(h.state.Term))
	le.PutUint64(b[24:], uint64(h.state.Vote))
	le.PutUint64(b[32:], uint64(h.state.Commit))
	le.PutUint64(b[40:], uint64(h.start))
	le.PutUint64(b[48:], uint64(h.epoch))
	le.PutUint32(b[56:], s.sumRecords(offset+headerSize, b[headerSize:headerSize+h.bodySize]))
	le.PutUint32(b[headerSumAt:], s.sum(offset, b[:headerSumAt]))
	clear(b[headerSize+h.bodySize:])
}

func isFrameHeader(b []byte, s salt, offset int64) bool {
	return len(b) >= headerSize && salt(le.Uint64(b)) == s && le.Uint32(b[headerSumAt:]) == s.sum(offset, b[:headerSumAt])
}

func parseFrameHeader(b []byte) frameHeader {
	return frameHeader{
		flags:    le.Uint32(b[8:]),
		bodySize: int64(le.Uint32(b[12:])),
		state: State{
			Term:   lockstep.Term(le.Uint64(b[16:])),
			Vote:   lockstep.MemberID(le.Uint64(b[24:])),
			Commit: lockstep.Position(le.Uint64(b[32:])),
		},
		start:   lockstep.Position(le.Uint64(b[40:])),
		epoch:   lockstep.Position(le.Uint64(b[48:])),
		bodySum: le.Uint32(b[56:]),
	}
}

func recordSize(data []byte) int64 { return recordOverhead + int64(len(data)) }

// putRecord encodes e at the start of b, which will be at offset in its file, and returns its size.
func putRecord(b []byte, e *Entry, s salt, offset int64) int64 {
	b = b[:recordSize(e.Data)]
	le.PutUint32(b[4:], uint32(len(e.Data)))
	le.PutUint64(b[8:], uint64(e.Index))
	le.PutUint64(b[16:], uint64(e.Term))
	le.PutUint64(b[24:], e.Key)
	le.PutUint64(b[32:], e.ClientID)
	le.PutUint64(b[40:], e.SeriesID)
	le.PutUint64(b[48:], e.RespondedTo)
	b[56] = e.Type
	copy(b[recordOverhead:], e.Data)
	le.PutUint32(b, s.sum(offset, b[4:]))
	return int64(len(b))
}

func isRecord(b []byte, s salt, offset int64) bool { return le.Uint32(b) == s.sum(offset, b[4:]) }

// parseRecord decodes the record at the start of b, or returns false if b does not hold all of it.
// It verifies no checksum, and e.Data points into b.
func parseRecord(b []byte, e *Entry) bool {
	if len(b) < recordOverhead {
		return false
	}
	end := recordOverhead + int64(le.Uint32(b[4:]))
	if end > int64(len(b)) {
		return false
	}
	e.Index = lockstep.Position(le.Uint64(b[8:]))
	e.Term = lockstep.Term(le.Uint64(b[16:]))
	e.Key = le.Uint64(b[24:])
	e.ClientID = le.Uint64(b[32:])
	e.SeriesID = le.Uint64(b[40:])
	e.RespondedTo = le.Uint64(b[48:])
	e.Type = b[56]
	e.Data = clip(b[recordOverhead:end])
	return true
}

// clip gives data the one form in which the log hands it out: nil if empty, and with no room to append into.
func clip(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	return data[:len(data):len(data)]
}
