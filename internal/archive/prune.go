package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// Cut is what pruning does to one history.
type Cut struct {
	Incarnation lockstep.Incarnation `json:"incarnation"`
	// Whole says that all of it goes. Otherwise it then starts with the image at Position, whose cluster time is Time.
	Whole    bool              `json:"whole"`
	Position lockstep.Position `json:"position,omitempty"`
	Time     time.Time         `json:"time,omitzero"`

	floor floor
}

// PlanPrune lists the cuts that leave every moment from a time on readable. It changes nothing.
//
// A history is cut only at an image, which has just been verified, and keeps its last segment, from which a cluster goes on. It goes
// whole only if the location names it, since the archive cannot tell a cluster that has ended from one that is idle.
func (a *Archive) PlanPrune(ctx context.Context, before time.Time) (cuts []Cut, _ error) {
	histories, err := a.Histories(ctx)
	if err != nil || len(histories) == 0 {
		return nil, err
	}
	successor, named := histories[inForce(histories, before)], a.Location.History
	if named != 0 && !slices.ContainsFunc(histories, func(h *History) bool { return h.Incarnation == named }) {
		return nil, fmt.Errorf("%s#%016x: %w", a.Location, named, ErrNoHistory)
	}
	for _, h := range histories {
		switch {
		case named != 0 && named != h.Incarnation:
		case named != 0 && h.Incarnation < successor.Incarnation && !h.End.To.When().After(successor.Began()):
			return []Cut{{Incarnation: h.Incarnation, Whole: true}}, successor.checkStandsAlone(ctx)
		case h.first == 0:
			return nil, h.BadEnd
		case h.Start.When().Before(before):
			f, err := h.floorBefore(ctx, before)
			if err != nil {
				return nil, err
			} else if f.Start.Position > 0 {
				cuts = append(cuts, Cut{Incarnation: h.Incarnation, Position: f.Start.Position, Time: f.Start.When(), floor: f})
			}
		}
	}
	return cuts, nil
}

// checkStandsAlone verifies a history whose ancestor is about to go, with the other copy of all that it has inherited.
func (h *History) checkStandsAlone(ctx context.Context) error {
	r := Report{History: h.History}
	if err := r.note(h.archive.verify(ctx, &r)); err != nil {
		return err
	} else if r.first != nil {
		return fmt.Errorf("nothing is pruned, since the history that would be left is not sound: %w", r.first)
	} else if h.End.Until < h.End.To.Time || h.End.To.Position < h.After {
		return fmt.Errorf("nothing is pruned, since %s has yet to get all that it has inherited", h)
	}
	return nil
}

// floorBefore returns zero if there is no later image to start from. The image is strictly earlier than the time, since events of its own time go.
func (h *History) floorBefore(ctx context.Context, before time.Time) (f floor, _ error) {
	point, err := h.Locate(ctx, 0, before.Add(-1))
	if err != nil {
		return f, err
	}
	images, err := h.Images(ctx)
	image := NewestThrough(images, point.Position)
	if err != nil || image <= h.Start.Position {
		return f, err
	}
	if err := h.VerifyImage(ctx, image); err != nil {
		return f, fmt.Errorf("nothing is pruned, since what is left would depend on a bad image: %w", err)
	}
	first, err := h.SegmentOf(ctx, image+1)
	if err != nil {
		return f, err
	}
	start, err := h.Locate(ctx, image, time.Time{})
	return floor{Start: start, Segment: first.Number}, err
}

// NewestThrough returns the last of some ascending positions that is not after another, or else the first.
func NewestThrough(positions []lockstep.Position, through lockstep.Position) lockstep.Position {
	i, _ := slices.BinarySearch(positions, through+1)
	return positions[max(i-1, 0)]
}

// Prune makes the cuts, and finishes any that were interrupted. It returns how many segments and images it has removed.
func (a *Archive) Prune(ctx context.Context, cuts []Cut) (removed int, _ error) {
	for _, cut := range cuts {
		number := uint64(cut.Position)
		if cut.Whole {
			number = prunedAway
		}
		name := historyFolder(cut.Incarnation) + "/floors/" + numbered(number)
		if err := createHeader(ctx, a, name, &cut.floor); err != nil && !errors.Is(err, fs.ErrExist) {
			return 0, err
		}
	}
	found, err := a.incarnations(ctx)
	s := sweeper{archive: a}
	for _, i := range found {
		if err == nil {
			err = s.sweep(ctx, historyFolder(i))
		}
	}
	return s.removed, err
}

// sweeper removes what lies below floors, oldest first. So a member that finds its last segment finds those after it too.
type sweeper struct {
	archive *Archive
	removed int
}

func (s *sweeper) sweep(ctx context.Context, history string) error {
	a := s.archive
	floors, err := a.numbers(ctx, history+"/floors")
	if err != nil || len(floors) == 0 {
		return err
	}
	highest := floors[len(floors)-1]
	var f floor
	if _, err := readHeader(ctx, a, history+"/floors/"+numbered(highest), &f); err != nil {
		return err
	} else if highest == prunedAway {
		f.Segment = prunedAway
	}
	folders, err := a.numbers(ctx, history+"/log")
	for _, first := range folders {
		folder := history + "/log/" + numbered(first)
		if err == nil && first < f.Segment {
			err = s.removeBelow(ctx, folder, f.Segment)
		}
		if err == nil && first+folderSegments <= f.Segment {
			_ = a.store.Remove(ctx, folder) // someone's own files may keep it
		}
	}
	if err == nil {
		err = s.removeBelow(ctx, history+"/images", highest)
	}
	if err == nil {
		err = (&sweeper{archive: a}).removeBelow(ctx, history+"/floors", highest)
	}
	return err
}

func (s *sweeper) removeBelow(ctx context.Context, folder string, limit uint64) error {
	numbers, err := s.archive.numbers(ctx, folder)
	if err != nil {
		return err
	}
	for _, number := range numbers {
		if number >= limit {
			break
		}
		name := folder + "/" + numbered(number)
		if err := errors.Join(ctx.Err(), s.archive.store.Remove(ctx, name)); err != nil {
			return s.archive.explain("removing", name, err)
		}
		s.removed++
	}
	return nil
}
