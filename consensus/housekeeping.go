package consensus

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const (
	keptImages   = 2
	tidyInterval = 200 * time.Millisecond
	// Raft's snapshot carries every entry after the image, so it is put off while the agent is this far
	// behind, but not for ever, or a slow node would never trim its log.
	maxTailBytes = 32 << 20
	maxOfferWait = 30 * time.Second
)

// housekeeper fetches new images, hands them to Raft, and removes what is no longer needed. It has a goroutine of
// its own because all of that waits for the disk.
type housekeeper struct {
	*Module
	waitingSince time.Time
	// An offer that fails is tried again after ever longer pauses.
	notBefore time.Time
	// retakenAt is the agent's position when it was last asked to replace a lost image.
	retakenAt ids.Position
}

func (m *Module) keepHouse() {
	ticker := time.NewTicker(tidyInterval)
	defer ticker.Stop()
	h := housekeeper{Module: m, waitingSince: time.Now()}
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
		case <-m.tidy:
		}
		h.obtainImage()
		if m.trial.keepsFiles(m.readiness.hasCaughtUp() || m.lowOnSpace.Load()) {
			continue
		}
		h.offerImage()
		if err := h.trim(); err != nil {
			m.stop(err)
		}
	}
}

// fallback is the position of the older kept image. Until there are two, it is the start of the log.
func fallback(images []snapshot.Image) ids.Position {
	if len(images) < keptImages {
		return 0
	}
	return images[keptImages-1].Position
}

func (h *housekeeper) offerImage() {
	newest, applied, commit := h.images.Newest().Position, h.link.Progress().Applied, h.log.CommitPosition()
	if newest <= h.engine.OfferedImage() || newest > commit {
		h.waitingSince = time.Now()
		return
	}
	waited := time.Since(h.waitingSince)
	if (h.log.Bytes(applied, commit) > maxTailBytes && waited < maxOfferWait) || time.Now().Before(h.notBefore) {
		return
	}
	h.engine.OfferNewestImage(h.ctx, fallback(h.images.List()))
	if h.engine.OfferedImage() < newest {
		h.notBefore = time.Now().Add(min(waited, maxOfferWait))
	} else {
		h.waitingSince = time.Now()
	}
	// Copying verifies an image, and drops it if it is damaged.
	if h.images.Newest().Position < newest && applied > h.retakenAt {
		h.retakenAt = applied
		h.mu.Lock()
		h.command(control.TakeSnapshot{})
		h.mu.Unlock()
	}
}

func (h *housekeeper) trim() error {
	if !h.backups.reading.TryLock() {
		return nil
	}
	defer h.backups.reading.Unlock()
	h.mu.Lock()
	images := h.images.List()
	surplus := slices.Clone(images[min(len(images), keptImages):])
	if h.agent.joining {
		surplus = slices.DeleteFunc(surplus, func(image snapshot.Image) bool { return image.Position == h.agent.joinImage })
	}
	h.mu.Unlock()
	for _, image := range surplus {
		if err := h.images.Remove(image); err != nil {
			return err
		}
	}
	return h.log.Trim(min(fallback(images), h.engine.Compacted(), h.link.Progress().Applied))
}
