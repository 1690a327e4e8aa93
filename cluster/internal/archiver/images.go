package archiver

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// usualRate, in bytes a second, is what a member assumes of another that may be sending an image.
const usualRate = 8 << 20

// imageWriter sees each of the member's images into the archive, oldest first. It belongs to one goroutine.
type imageWriter struct {
	archiver *Archiver
	// awaited is the image that the member has left to others since a time.
	awaited lockstep.Position
	since   time.Time
}

// step adds an image only once the log up to it is archived, and so is confirmed.
func (w *imageWriter) step(ctx context.Context, last bool) error {
	a := w.archiver
	seen, state := a.lastSeen(), a.config.State()
	h := seen.history
	for _, image := range slices.Backward(a.config.Images.List()) {
		if h == nil || image.Position > h.End.To.Position {
			break
		} else if image.Position <= seen.image {
			continue
		}
		if image.Position > h.Start.Position {
			if done, err := w.ensure(ctx, h, image, state.CaughtUp, seen.writes || state.Leads || last); err != nil || !done {
				return err
			}
		}
		a.seeImage(h, image.Position)
	}
	return nil
}

func (w *imageWriter) ensure(ctx context.Context, h *archive.History, image snapshot.Image, trusted, prompt bool) (bool, error) {
	if w.awaited != image.Position {
		w.awaited, w.since = image.Position, time.Now()
	}
	if found, err := hasImage(ctx, h, image); err != nil || found {
		return found, err
	}
	if !trusted || (!prompt && time.Since(w.since) < patience+time.Duration(image.Bytes/usualRate)*time.Second) {
		return false, nil
	}
	bounded, cancel := withTimeFor(ctx, image.Bytes)
	defer cancel()
	if err := h.Check(bounded); err != nil {
		return false, err
	}
	if err := h.AddImage(bounded, w.archiver.source(image)); err != nil {
		return false, err
	}
	return hasImage(ctx, h, image)
}

// hasImage also makes sure that the archive in which it has looked is still the same.
func hasImage(ctx context.Context, h *archive.History, image snapshot.Image) (bool, error) {
	bounded, cancel := withTimeFor(ctx, 0)
	defer cancel()
	found, err := h.HasImage(bounded, image.Position)
	if err == nil && found {
		err = h.Check(bounded)
	}
	return found && err == nil, err
}

// overdueImages has the time by which each image that is not archived should be. The log after it is kept until then.
type overdueImages map[lockstep.Position]time.Time

func (due overdueImages) any(images []snapshot.Image, archived lockstep.Position) (overdue bool) {
	maps.DeleteFunc(due, func(position lockstep.Position, _ time.Time) bool { return position <= archived })
	for _, image := range images {
		if deadline, known := due[image.Position]; known {
			overdue = overdue || time.Now().After(deadline)
		} else if image.Position > archived {
			// First another member has its turn, and then this one.
			due[image.Position] = time.Now().Add(maxLag + 2*time.Duration(image.Bytes/usualRate)*time.Second)
		}
	}
	return overdue
}
