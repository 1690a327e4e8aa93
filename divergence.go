package lockstep

import (
	"errors"
	"fmt"
)

var (
	// ErrDiverged matches every Divergence.
	ErrDiverged = errors.New("this replica has diverged")
	// ErrReplayDiffers matches the error of a replay in which the service has not done what was recorded.
	ErrReplayDiffers = errors.New("this build does not do what was recorded")
)

// Divergence is the error of a node that has stopped because a majority of the replicas agrees against it.
type Divergence struct {
	// Image is set if the difference showed in an image, and not in the output.
	Image bool `json:"image"`
	// Replay is set if it showed before the node had ever caught up.
	Replay bool `json:"replay,omitempty"`
	// After is the last entry at which the replica is known to have been like the others.
	After Position `json:"after"`
	// By is an entry by which it differs.
	By Position `json:"by"`
	// Majority is the other voters, less any that are known to side with this replica.
	Majority []MemberID `json:"majority"`
}

// Error says what differs, and where.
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
