package confirm

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/lockstep-rsm/lockstep"
)

// Report is what a member tells the others, and keeps for its next start. Each replaces the one before.
type Report struct {
	Votes Digests
	// Confirmed is how far the member knows that a majority has voted alike.
	Confirmed lockstep.Position
	// Image is its latest of those that every member takes.
	Image Image
	// Round is the one in which the votes count.
	Round Round
	// Diverged is where the member has been outvoted while it served, or 0.
	Diverged lockstep.Position
}

// Round lets members take votes back, when all have voted at an entry and no digest has a majority there. Votes count
// together only within one round, so that one which was taken back never helps to make a majority.
type Round struct {
	Number uint64
	// From is that entry. The votes before it stand.
	From lockstep.Position
}

// A report is little-endian 64-bit words: Votes.Last, Confirmed, the image's position and digest, the round's
// number and start, Diverged, the number of votes, and the votes.
const (
	word        = 8
	headerWords = 8
)

var errMalformed = errors.New("a report of digests is malformed")

// Append encodes the report.
func (r *Report) Append(b []byte) []byte {
	header := [headerWords]uint64{
		uint64(r.Votes.Last), uint64(r.Confirmed), uint64(r.Image.Position), r.Image.Digest, r.Round.Number, uint64(r.Round.From),
		uint64(r.Diverged), uint64(len(r.Votes.Values)),
	}
	for _, words := range [][]uint64{header[:], r.Votes.Values} {
		for _, w := range words {
			b = binary.LittleEndian.AppendUint64(b, w)
		}
	}
	return b
}

// Decode reads a report from the start of some bytes, into the memory that r has.
func (r *Report) Decode(encoded []byte) error {
	if len(encoded) < headerWords*word {
		return errMalformed
	}
	at := func(i int) uint64 { return binary.LittleEndian.Uint64(encoded[i*word:]) }
	position := func(i int) lockstep.Position { return lockstep.Position(at(i)) }
	last, count := at(0), at(7)
	if count > min(MaxDigests, last, uint64(len(encoded)/word-headerWords)) || int64(last) < 0 || at(1) > last {
		return errMalformed
	}
	*r = Report{
		Votes: Digests{Last: position(0), Values: slices.Grow(r.Votes.Values[:0], int(count))}, Confirmed: position(1),
		Image: Image{Position: position(2), Digest: at(3)}, Round: Round{Number: at(4), From: position(5)}, Diverged: position(6),
	}
	for i := range int(count) {
		r.Votes.Values = append(r.Votes.Values, at(headerWords+i))
	}
	return nil
}

func (r *Report) confirmed() Digests { return r.Votes.Between(0, r.Confirmed) }
