package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// folderSegments is how many segments share a folder, so that the last one is found in two short listings.
const folderSegments = 1000

// ErrNoHistory matches the error for a history that has not begun, or has been pruned away.
var ErrNoHistory = errors.New("no such history")

var errPruned = fmt.Errorf("%w, since it has been pruned", ErrNoHistory)

// Origin is the first object of a history.
type Origin struct {
	lockstep.History
	// Cluster and ClusterID are those in the history's images. Inherited is as in its data directories.
	Cluster   string               `json:"cluster"`
	ClusterID lockstep.Incarnation `json:"cluster_id"`
	Inherited lockstep.Position    `json:"inherited,omitempty"`
	// Base is the image from which the history was begun, or zero if it has the whole log.
	Base Point `json:"base"`
	// Nonce tells a history from one that was begun again in an emptied archive.
	Nonce string `json:"nonce"`
}

// ImageCluster is the cluster as an image's header names it.
func (o Origin) ImageCluster() ids.Cluster {
	return ids.Cluster{Name: o.Cluster, Incarnation: o.ClusterID}
}

// Began is when the incarnation did, which is after its inherited entries.
func (o Origin) Began() time.Time { return ids.Began(o.Incarnation) }

// floor says how far a history is pruned. It is written before anything is removed, and the highest counts.
type floor struct {
	Start   Point  `json:"start"`
	Segment uint64 `json:"segment"`
}

// prunedAway is the number of a floor below which everything lies.
const prunedAway = math.MaxUint64

// History is one incarnation's part of an archive, as it was when it was opened. A writer moves End.
type History struct {
	Origin
	// Start is the oldest image from which the log can be replayed, or zero.
	Start Point
	// End is the last segment. While there is none, it is an empty one with the number 0.
	End Segment
	// BadEnd, unless nil, is the damage of the segments after End. Whoever needs to know what came after End must fail with it.
	BadEnd error
	// first is the number of the first segment that is not pruned.
	first   uint64
	archive *Archive
}

func historyFolder(i lockstep.Incarnation) string {
	return fmt.Sprintf("%s/%016x", historiesFolder, uint64(i))
}

func (h *History) name(elements ...string) string {
	return path.Join(historyFolder(h.Incarnation), path.Join(elements...))
}

func (h *History) segmentName(number uint64) string {
	return h.name("log", numbered(number-number%folderSegments), numbered(number))
}

// String is the location that names this history.
func (h *History) String() string {
	return fmt.Sprintf("%s#%016x", h.archive.Location, uint64(h.Incarnation))
}

// Pruned reports whether the events through Start have gone.
func (h *History) Pruned() bool { return h.Start != h.Base }

// History finds where one begins and ends.
func (a *Archive) History(ctx context.Context, incarnation lockstep.Incarnation) (*History, error) {
	h := &History{archive: a, first: 1}
	h.Incarnation = incarnation
	last, err := h.lastSegment(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := readHeader(ctx, a, h.name("origin"), &h.Origin); errors.Is(err, fs.ErrNotExist) && last == 0 {
		return nil, fmt.Errorf("%s: %w", h, ErrNoHistory)
	} else if err != nil {
		return nil, err
	}
	h.Start, h.End = h.Base, Segment{From: h.Base, To: h.Base}
	if h.Base.Position > 0 {
		h.End.Until = math.MinInt64
	}
	if err := h.readFloor(ctx); err != nil {
		return nil, err
	}
	if h.Pruned() {
		last, h.End = max(last, h.first), Segment{Number: h.first - 1, From: h.Start, To: h.Start, Until: h.Start.Time}
	}
	return h, h.findEnd(ctx, last)
}

// findEnd goes back to the last segment whose header is sound, unless that is very far.
func (h *History) findEnd(ctx context.Context, last uint64) error {
	var damage error
	for number := last; number >= h.first; number-- {
		s, err := h.Segment(ctx, number)
		if err == nil {
			h.End = s
			break
		} else if !errors.Is(err, ErrDamaged) || last-number == maxFindings {
			return err
		}
		damage = errors.Join(err, damage)
	}
	if damage != nil {
		h.BadEnd = fmt.Errorf("%w; the log before that is sound up to position %d, at %s", damage, h.End.To.Position, h.End.To.When().Format(time.RFC3339Nano))
	}
	return nil
}

func (h *History) readFloor(ctx context.Context) error {
	floors, err := h.archive.numbers(ctx, h.name("floors"))
	if err != nil || len(floors) == 0 {
		return err
	}
	highest := floors[len(floors)-1]
	if highest == prunedAway {
		return fmt.Errorf("%s: %w", h, errPruned)
	}
	var f floor
	_, err = readHeader(ctx, h.archive, h.name("floors", numbered(highest)), &f)
	h.Start, h.first = f.Start, max(f.Segment, 1)
	return err
}

func (h *History) lastSegment(ctx context.Context) (uint64, error) {
	folders, err := h.archive.numbers(ctx, h.name("log"))
	for i := len(folders) - 1; i >= 0 && err == nil; i-- {
		var segments []uint64
		segments, err = h.archive.numbers(ctx, h.name("log", numbered(folders[i])))
		if len(segments) > 0 {
			return segments[len(segments)-1], err
		}
	}
	return 0, err
}

// Begin adds a history, unless another member has. Unless it has the whole log, image is the one at its base.
func (a *Archive) Begin(ctx context.Context, origin Origin, image ImageSource) error {
	h := &History{archive: a, Origin: origin}
	if origin.Base.Position > 0 {
		if err := h.AddImage(ctx, image); err != nil {
			return err
		}
		// The name may only have been taken by a write that then failed.
		if _, err := h.Image(ctx, image.Position); err != nil {
			return err
		}
	}
	if err := createHeader(ctx, a, h.name("origin"), &origin); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Check makes sure that the origin and the last segment are still there, and are durable.
func (h *History) Check(ctx context.Context) error {
	var origin Origin
	if _, err := readHeader(ctx, h.archive, h.name("origin"), &origin); err != nil {
		return err
	} else if origin != h.Origin {
		return h.archive.damaged(h.name("origin"), "has been replaced")
	} else if h.End.Number == 0 {
		return nil
	}
	name := h.segmentName(h.End.Number)
	if end, err := h.Segment(ctx, h.End.Number); err != nil {
		return err
	} else if end.To != h.End.To || end.Until != h.End.Until {
		return h.archive.damaged(name, "has been replaced")
	}
	return h.archive.explain("syncing", name, h.archive.store.Sync(path.Dir(name)))
}

// Next returns the segment after End, if there is one yet.
func (h *History) Next(ctx context.Context) (_ Segment, found bool, _ error) {
	s, err := h.Segment(ctx, h.End.Number+1)
	if errors.Is(err, fs.ErrNotExist) {
		return s, false, nil
	} else if err == nil {
		err = h.checkFollows(s, h.End)
	}
	return s, err == nil, err
}

func (h *History) checkFollows(s, before Segment) error {
	if s.From != before.To || s.Since != before.Until {
		return h.archive.damaged(h.segmentName(s.Number), "starts after entry %d, and does not follow the segment before it, which ends with %d",
			s.From.Position, before.To.Position)
	}
	return nil
}

// search returns the number of the first segment that passes a test which all later ones pass too, or one more than End's.
// It steps around damage, which only those who need that segment should meet.
func (h *History) search(ctx context.Context, passes func(Segment) bool) (uint64, error) {
	low, high := h.first, h.End.Number+1
	for low < high {
		middle := low + (high-low)/2
		s, err := h.Segment(ctx, middle)
		for next := middle + 1; errors.Is(err, ErrDamaged) && next < high; next++ {
			s, err = h.Segment(ctx, next)
		}
		switch {
		case errors.Is(err, ErrDamaged), err == nil && passes(s):
			high = middle
		case err != nil:
			return 0, err
		default:
			low = s.Number + 1
		}
	}
	return low, nil
}

// Locate returns the last point that is neither after a position nor after a time. A zero stands for no bound. The point is End's
// if the history ends sooner, and there is none if it starts later.
func (h *History) Locate(ctx context.Context, position lockstep.Position, at time.Time) (Point, error) {
	isPast := func(p Point) bool {
		return (position != 0 && p.Position > position) || (!at.IsZero() && p.When().After(at))
	}
	if h.Start.Position > 0 && isPast(h.Start) {
		return Point{}, fmt.Errorf("%s reaches back only to position %d, at %s", h, h.Start.Position, h.Start.When().Format(time.RFC3339Nano))
	}
	reaches := func(s Segment) bool { return isPast(s.To) || (position != 0 && s.To.Position == position) }
	if position != 0 && position == h.Start.Position {
		return h.Start, nil
	} else if !reaches(h.End) {
		return h.End.To, h.BadEnd
	}
	number, err := h.search(ctx, reaches)
	if err != nil {
		return Point{}, err
	}
	var point Point
	err = h.each(ctx, number, number, func(s *fetched) error {
		point = s.From
		return s.walk(func(p Point) {
			if !isPast(p) {
				point = p
			}
		})
	}, logPart)
	return point, err
}
