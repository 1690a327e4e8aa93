package archive

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// Histories returns those that hold anything, oldest first. One whose origin or floor is damaged has only its Incarnation and a BadEnd.
func (a *Archive) Histories(ctx context.Context) (histories []*History, _ error) {
	found, err := a.incarnations(ctx)
	if err != nil {
		return nil, err
	}
	for _, i := range found {
		switch h, err := a.History(ctx, i); {
		case err == nil:
			histories = append(histories, h)
		case errors.Is(err, ErrDamaged):
			histories = append(histories, &History{Origin: Origin{History: lockstep.History{Incarnation: i}}, BadEnd: err, archive: a})
		case !errors.Is(err, ErrNoHistory):
			return nil, err
		}
	}
	return histories, nil
}

// Choose returns the history that the location names, or else the one that the cluster was in at a time, or now if that is zero.
func (a *Archive) Choose(ctx context.Context, at time.Time) (*History, error) {
	if a.Location.History != 0 {
		return a.History(ctx, a.Location.History)
	}
	histories, err := a.Histories(ctx)
	if err != nil {
		return nil, err
	} else if len(histories) == 0 {
		return nil, fmt.Errorf("%s has no entries yet", a.Location)
	}
	chosen := inForce(histories, at)
	h := histories[chosen]
	if h.first == 0 {
		return nil, h.BadEnd
	}
	for _, earlier := range histories[:chosen] {
		if earlier.End.To.When().After(h.Began()) {
			return nil, fmt.Errorf("%s has two histories that went on side by side, %016x and %016x; name the one that you mean, as in %s#HISTORY",
				a.Location, earlier.Incarnation, h.Incarnation, a.Location)
		}
	}
	// A restore may have brought entries that the parent never got to archive.
	for _, later := range histories[chosen+1:] {
		if later.Parent == h.Incarnation && later.After > h.End.To.Position && at.After(h.End.To.When()) && !at.Before(later.Start.When()) {
			h = later
			break
		}
	}
	return h, h.checkInherited(ctx, at)
}

// inForce is the index of the last history that had begun by a time, or else of the first.
func inForce(histories []*History, at time.Time) (index int) {
	for i, h := range histories {
		if at.IsZero() || !h.Began().After(at) {
			index = i
		}
	}
	return index
}

// checkInherited refuses a time between a history's last inherited entry and its beginning. Only the parent knew what happened then.
func (h *History) checkInherited(ctx context.Context, at time.Time) error {
	if h.Parent == 0 || at.IsZero() || !at.Before(h.Began()) || at.Before(h.Start.When()) {
		return nil
	}
	point, err := h.Locate(ctx, 0, at)
	if err == nil && point.Position >= h.After && at.After(point.When()) {
		return fmt.Errorf("from %s until %s the cluster was in history %016x, which %s lacks for that time; %s has what was kept of it",
			point.When().Format(time.RFC3339Nano), h.Began().Format(time.RFC3339Nano), h.Parent, h.archive.Location, h)
	}
	return err
}
