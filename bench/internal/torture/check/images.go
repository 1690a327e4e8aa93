package check

import (
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
)

func init() {
	add("images", images)
	add("work", work)
}

// images: those of one position are the same bytes, whoever wrote them and whenever.
func images(e *evidence) error {
	seen := map[string]workload.Image{}
	for _, image := range history.Of[workload.Image](e.History) {
		if other, found := seen[image.Name]; found && other.Digest != image.Digest {
			return fmt.Errorf("%s has SHA-256 %s on member %d, and %s on member %d", image.Name, other.Digest, other.Member, image.Digest, image.Member)
		}
		seen[image.Name] = image
	}
	return nil
}

// work: the other checks had something to look at.
func work(e *evidence) error {
	faults := history.Of[history.Fault](e.History)
	if len(faults) == 0 {
		return errors.New("the run had no fault")
	}
	if len(history.Of[workload.Image](e.History)) == 0 {
		return errors.New("the run stored no image")
	}
	for _, s := range e.sessions {
		for _, r := range s.received {
			if r.Reply.Cause != 0 && r.At < faults[len(faults)-1].At {
				return nil
			}
		}
	}
	return errors.New("no message was answered before the last fault")
}
