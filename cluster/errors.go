package cluster

import (
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/image"
)

// ErrRemoved matches the error of a node that has stopped, or refuses to start, because its member has been
// removed or is being replaced.
var ErrRemoved = members.ErrRemoved

// ErrDiverged matches the error of a node that has stopped, or refuses to start, because a majority of the
// replicas agrees against it. The error is a *Divergence.
var ErrDiverged = lockstep.ErrDiverged

// Divergence is the error of a node that a majority of the replicas agrees against. See [lockstep.Divergence].
type Divergence = lockstep.Divergence

// advise adds the next step to trouble with storage. None of these steps can lose what was acknowledged,
// unless it says so.
func (c Config) advise(err error) error {
	var step string
	switch {
	case errors.Is(err, disk.ErrNewer), errors.Is(err, image.ErrVersion):
		step = "run a newer build"
	case errors.Is(err, ErrRemoved):
		step = fmt.Sprintf(`if it is being replaced, start the node again. If not, it can come back by "lockstep member add %d"`, c.ID)
	case errors.Is(err, disk.ErrLost) && (len(c.Members) > 1 || c.hasSeeds()):
		step = datadir.ReplaceStep(c.ID) + `. Do not format it again, or put back an older copy. If a majority is lost, see "lockstep recover"`
	case errors.Is(err, disk.ErrLost):
		step = "keep the directory as it is. A cluster of one can only go back to a backup, or to what \"lockstep recover\" finds in it, which loses all that came after"
		if !c.alone() {
			step += ". If it has gained voters, list them in the config, and " + datadir.ReplaceStep(c.ID)
		}
	case errors.Is(err, disk.ErrFailed):
		step = "check the disk and its free space, then start the node again"
	default:
		return err
	}
	return fmt.Errorf("%w\nnext step: %s", err, step)
}
