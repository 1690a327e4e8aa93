package cluster

import (
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/image"
)

// advise adds the next step to trouble with storage. None of these steps can lose what was acknowledged,
// unless it says so.
func (c Config) advise(err error) error {
	var step string
	switch {
	case errors.Is(err, disk.ErrNewer), errors.Is(err, image.ErrVersion):
		step = "run a newer build"
	case errors.Is(err, disk.ErrLost) && len(c.Members) > 1:
		step = "leave this member stopped; the others carry on while they are a majority. Do not format it again, or put back an older copy"
	case errors.Is(err, disk.ErrLost):
		step = "keep the directory as it is. A cluster of one can only go back to a copy of its whole directory, which loses all that came after"
	case errors.Is(err, disk.ErrFailed):
		step = "check the disk and its free space, then start the node again"
	default:
		return err
	}
	return fmt.Errorf("%w\nnext step: %s", err, step)
}
