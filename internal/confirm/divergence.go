package confirm

import (
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

var (
	// ErrDiverged matches a Divergence.
	ErrDiverged = errors.New("this replica has diverged")
	// ErrReplayDiffers matches one that a replay has shown.
	ErrReplayDiffers = errors.New("this build does not do what was recorded")
)

// Divergence is the cause of a node's stop when a majority agrees against it.
type Divergence struct {
	// Image is set if it showed in an image, and not in the output.
	Image bool `json:"image"`
	// Replay is set if it showed before the node had ever caught up.
	Replay bool `json:"replay,omitempty"`
	// It was alike up to position After, as far as is known, and differs by position By.
	After ids.Position `json:"after"`
	By    ids.Position `json:"by"`
	// Majority is the other voters, less any that are known to side with this replica.
	Majority []ids.Member `json:"majority"`
}

func (d *Divergence) Error() string {
	where := fmt.Sprintf("position %d", d.By)
	if d.After+1 < d.By {
		where = fmt.Sprintf("one of the positions %d to %d", d.After+1, d.By)
	}
	switch {
	case d.Image:
		return fmt.Sprintf("%v: its image at position %d differs from that of a majority of the voters", ErrDiverged, d.By)
	case d.Replay:
		return fmt.Sprintf("%v: its output first differs from what clients were told at %s", ErrReplayDiffers, where)
	}
	return fmt.Sprintf("%v: its output first differs from that of a majority of the voters at %s", ErrDiverged, where)
}

// Is matches ErrDiverged and, after a replay, ErrReplayDiffers.
func (d *Divergence) Is(target error) bool {
	return target == ErrDiverged || (d.Replay && target == ErrReplayDiffers)
}
