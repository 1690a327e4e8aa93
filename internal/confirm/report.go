package confirm

import (
	"encoding/binary"
	"errors"
	"io"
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

// Append encodes the report for the file that keeps it.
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

// Decoder reads reports, and reuses its memory. The zero value is ready.
type Decoder struct {
	bytes  []byte
	values []uint64
}

// Decode reads one report, which is valid until the next call.
func (d *Decoder) Decode(from io.Reader) (Report, error) {
	header, err := d.words(from, headerWords)
	if err != nil {
		return Report{}, err
	}
	last, count := header[0], header[7]
	r := Report{Votes: Digests{Last: lockstep.Position(last)}, Confirmed: lockstep.Position(header[1]), Image: Image{lockstep.Position(header[2]), header[3]}}
	r.Round, r.Diverged = Round{Number: header[4], From: lockstep.Position(header[5])}, lockstep.Position(header[6])
	if count > MaxDigests {
		return Report{}, errMalformed
	}
	if r.Votes.Values, err = d.words(from, int(count)); err != nil {
		return Report{}, err
	}
	return r, r.Validate()
}

// Validate refuses a report that no member would make.
func (r *Report) Validate() error {
	last := uint64(r.Votes.Last)
	if uint64(len(r.Votes.Values)) > min(MaxDigests, last) || int64(last) < 0 || r.Confirmed > r.Votes.Last {
		return errMalformed
	}
	return nil
}

func (d *Decoder) words(from io.Reader, count int) ([]uint64, error) {
	d.bytes, d.values = slices.Grow(d.bytes[:0], count*word)[:count*word], d.values[:0]
	if _, err := io.ReadFull(from, d.bytes); err != nil {
		return nil, err
	}
	for i := range count {
		d.values = append(d.values, binary.LittleEndian.Uint64(d.bytes[i*word:]))
	}
	return d.values, nil
}

func (r *Report) confirmed() Digests { return r.Votes.Between(0, r.Confirmed) }
