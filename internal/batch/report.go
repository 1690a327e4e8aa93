package batch

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep"
)

// A report is a kind of entry that only logs of version 1 have: one member's digest. It is not fenced, no hook sees
// it, and it moves no time. It is a reportHeader and then the trail, packed little-endian.

// MaxTrail bounds a report's trail.
const MaxTrail = 4096

// reportIdentifier is where a batch has its own.
var reportIdentifier = [8]byte{4: 'L', 'S', 'R', '1'}

// Check is something on which replicas must agree: their output up to a position, or their images at it.
type Check struct {
	Position lockstep.Position
	Image    bool
}

func (c Check) String() string {
	if c.Image {
		return fmt.Sprintf("images at position %d", c.Position)
	}
	return fmt.Sprintf("output up to position %d", c.Position)
}

// Report is one member's answer to a check.
type Report struct {
	Member lockstep.MemberID
	Check
	// Digest is the running digest of the output, or the first 8 bytes of the image's SHA-256, big-endian.
	Digest uint64
	// Trail is the low half of the running digest after each of the last entries, up to Position.
	Trail []uint32
}

type reportHeader struct {
	Identifier [8]byte
	Member     lockstep.MemberID
	Check      Check
	Digest     uint64
}

// IsReport tells a report from a batch.
func IsReport(entry []byte) bool { return len(entry) >= 8 && [8]byte(entry) == reportIdentifier }

// DecodeReport copies what it needs of an entry.
func DecodeReport(entry []byte) (Report, error) {
	var h reportHeader
	n, err := binary.Decode(entry, binary.LittleEndian, &h)
	count := (len(entry) - n) / 4
	if err != nil || !IsReport(entry) || n+4*count != len(entry) || count > MaxTrail || lockstep.Position(count) > h.Check.Position {
		return Report{}, errors.New("a report is malformed")
	}
	r := Report{Member: h.Member, Check: h.Check, Digest: h.Digest, Trail: make([]uint32, count)}
	_, err = binary.Decode(entry[n:], binary.LittleEndian, r.Trail)
	return r, err
}
