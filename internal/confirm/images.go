package confirm

import (
	"github.com/lockstep-rsm/lockstep"
)

// State that has not yet shown in any output shows in an image. So images are voted on too. Nothing waits for that.

func (t *Tally) holdersOf(image Image) (count int) {
	for _, voter := range t.voters {
		if t.reportOf(voter).Image == image {
			count++
		}
	}
	return count
}

// adoptImage holds this replica's image against one that is confirmed.
func (t *Tally) adoptImage(confirmed Image) {
	if confirmed.Position > t.confirmedImage.Position {
		t.confirmedImage = confirmed
	}
	if confirmed.Position != 0 && confirmed.Position == t.image.Position && confirmed != t.image && t.divergence == nil {
		t.diverge(&lockstep.Divergence{Image: true, By: confirmed.Position}, func(r Report) bool { return r.Image == t.image })
	}
}

// ImageDispute returns the position of an image of which the voters' copies differ, with no majority for any; or 0.
// It is final once every voter has taken that image.
func (t *Tally) ImageDispute() (position lockstep.Position, final bool) {
	if t.image.Position <= t.confirmedImage.Position {
		return 0, false
	}
	final = true
	for _, voter := range t.voters {
		switch theirs := t.reportOf(voter).Image; {
		case theirs.Position != t.image.Position:
			final = false
		case theirs != t.image:
			position = theirs.Position
		}
	}
	return position, final && position != 0
}

// Suspects reports whether the image at a position may be a copy of the state of a member that has since diverged.
func (t *Tally) Suspects(image lockstep.Position) bool {
	for _, r := range t.peers {
		if image != 0 && image < r.Diverged && image != t.confirmedImage.Position {
			return true
		}
	}
	return false
}
