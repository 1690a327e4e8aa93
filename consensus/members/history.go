package members

import (
	"cmp"
	"slices"

	"github.com/lockstep-rsm/lockstep"
)

// keptTerms is how many terms a History goes back.
const keptTerms = 64

// Point is a committed entry. The zero value is none.
type Point struct {
	Term     lockstep.Term     `json:"term"`
	Position lockstep.Position `json:"position"`
}

// History has the earliest committed entry that is known of each of the latest terms, newest first. It outlasts
// the log, and members pass it on. By it, one whose entries were given up is told from one that is only behind.
type History [keptTerms]Point

// Add takes in an entry, and reports whether that was news.
func (h *History) Add(p Point) bool {
	i, found := slices.BinarySearchFunc(h[:], p.Term, func(have Point, term lockstep.Term) int { return cmp.Compare(term, have.Term) })
	switch {
	case p.Term == 0 || i == len(h) || (found && h[i].Position <= p.Position):
		return false
	case !found:
		copy(h[i+1:], h[i:])
	}
	h[i] = p
	return true
}

// Overrules returns an entry that shows p to be of a branch which was given up: a later term had begun by then.
func (h *History) Overrules(p Point) (by Point, overruled bool) {
	for _, later := range h {
		if p.Term != 0 && later.Term > p.Term && later.Position <= p.Position {
			by, overruled = later, true
		}
	}
	return by, overruled
}

// Points leaves out the unused places.
func (h *History) Points() []Point {
	return slices.DeleteFunc(slices.Clone(h[:]), func(p Point) bool { return p.Term == 0 })
}
