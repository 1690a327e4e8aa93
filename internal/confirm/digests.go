package confirm

import (
	"github.com/lockstep-rsm/lockstep"
)

// MaxDigests bounds those in a Report or a Record. With it a report fits one page, which a kill cannot tear.
const MaxDigests = 480

// Digests is the running digest after each of some consecutive entries, of which Last is the last.
type Digests struct {
	Last   lockstep.Position
	Values []uint64
}

// First is above Last if there are none.
func (d Digests) First() lockstep.Position { return d.Last + 1 - lockstep.Position(len(d.Values)) }

// At returns the digest after an entry.
func (d Digests) At(position lockstep.Position) (digest uint64, found bool) {
	if position < d.First() || position > d.Last {
		return 0, false
	}
	return d.Values[position-d.First()], true
}

// Between returns those of the entries from first through last. They share d's memory.
func (d Digests) Between(first, last lockstep.Position) Digests {
	first, last = max(first, d.First()), min(last, d.Last)
	if first > last {
		return Digests{}
	}
	return Digests{Last: last, Values: d.Values[first-d.First() : last+1-d.First()]}
}

// newest keeps to MaxDigests.
func (d Digests) newest() Digests {
	return Digests{Last: d.Last, Values: d.Values[max(len(d.Values)-MaxDigests, 0):]}
}

func (d *Digests) copyFrom(other Digests) {
	d.Last, d.Values = other.Last, append(d.Values[:0], other.Values...)
}

// compare returns, of the entries that both have, the last at which they agree and the first at which they differ.
// Each is 0 if there is none.
func (d Digests) compare(other Digests) (agree, differ lockstep.Position) {
	first := max(d.First(), other.First(), 1)
	for position := min(d.Last, other.Last); position >= first; position-- {
		if d.Values[position-d.First()] == other.Values[position-other.First()] {
			return position, differ
		}
		differ = position
	}
	return 0, differ
}

// Image names the bytes of an image that every member has taken: Digest is the first 8 bytes of its SHA-256.
type Image struct {
	Position lockstep.Position
	Digest   uint64
}

// Record is what a majority has confirmed since the record before. A batch carries it into the log. Either part may be zero.
type Record struct {
	Output Digests
	Image  Image
}
