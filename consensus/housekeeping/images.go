// Package housekeeping looks after a running node's files: it copies images between members and gives them to Raft,
// trims the log and the streams, fetches missing events, and watches the disk. All of that waits for disks or peers,
// so each part has a goroutine of its own.
package housekeeping

import (
	"context"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const (
	// KeptImages is how many a node keeps. Its log goes back to the oldest of them.
	KeptImages   = 2
	tidyInterval = 200 * time.Millisecond
	// Raft's snapshot carries every entry after the image, so it is put off while the agent is this far
	// behind, but not for ever, or a slow node would never trim its log.
	maxTailBytes = 32 << 20
	maxOfferWait = 30 * time.Second
	// For a follower that is catching up, a leader keeps up to heldSpacings times the log between two images, or else
	// minHeldBytes, beyond the log that it keeps anyway. One whose link is faster than the writes needs about one.
	heldSpacings = 4
	minHeldBytes = 16 << 20
)

// Raft is the engine's part in snapshots.
type Raft interface {
	OfferedImage() lockstep.Position
	OfferNewestImage(ctx context.Context, compactThrough lockstep.Position) bool
	Compacted() lockstep.Position
	Needed(affordable func(after lockstep.Position) bool) (after lockstep.Position, snapshot bool)
}

// Archive says what has yet to be archived.
type Archive interface {
	// KeepFrom is the oldest image that must stay, with the log after it.
	KeepFrom() lockstep.Position
	Status() *lockstep.ArchiveStatus
}

// Images fetches new images, gives them to Raft, and removes the images and the log that are no longer needed.
type Images struct {
	Store     *snapshot.Store
	Log       *log.Log
	Raft      Raft
	Snapshots core.Guarded[core.Snapshots]
	Progress  func() control.Progress
	Copier    *Copier
	Probation *Probation
	// EndsProbation reports whether the node has caught up, or cannot spare the disk for its old files.
	EndsProbation func() bool
	// SnapshotBytes is the least log between two images.
	SnapshotBytes int64
	// HasRoom reports whether the disk has space to spare, after some more bytes.
	HasRoom func(bytes int64) bool
	// Archive is nil if there is none.
	Archive Archive
	// Wake is signalled when there may be work.
	Wake <-chan struct{}

	// pins is shared by all who need the files to stay.
	pins disk.Mutex
	// waitingSince is since when Raft has lacked the newest image.
	waitingSince time.Time
	// An offer that fails is tried again after ever longer pauses.
	nextOffer time.Time
	// retakenAt is the agent's position when it was last asked to replace a lost image.
	retakenAt lockstep.Position
	// sending says that a follower is fetching Raft's snapshot. heldBack says that the last offer has left a follower its log.
	sending, heldBack bool
}

// Run returns when the context ends, or with the error of a file that cannot be removed.
func (k *Images) Run(ctx context.Context) error {
	ticker := time.NewTicker(tidyInterval)
	defer ticker.Stop()
	k.waitingSince = time.Now()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		case <-k.Wake:
		}
		k.Copier.fetchWanted(ctx)
		if k.Probation.keepsFiles(k.EndsProbation(), time.Now()) {
			continue
		}
		k.offerNewest(ctx)
		if err := k.trim(); err != nil {
			return err
		}
	}
}

// Pin keeps every image and log entry until unpin is called, which may be called again.
func (k *Images) Pin() (unpin func()) {
	k.pins.RLock()
	return sync.OnceFunc(k.pins.RUnlock)
}

// oldestKept is the position of the oldest image to keep. Until there are that many, it is the start of the log.
func oldestKept(images []snapshot.Image) lockstep.Position {
	if len(images) < KeptImages {
		return 0
	}
	return images[KeptImages-1].Position
}

// compactable is how much of its log Raft may give up. It also sets sending.
func (k *Images) compactable() (through lockstep.Position, heldBack bool) {
	through = oldestKept(k.Store.List())
	limit := max(heldSpacings*max(k.SnapshotBytes, k.Store.Newest().Bytes), minHeldBytes)
	// Letting the log go takes a snapshot, and there may be a new image before that.
	hasRoom := k.HasRoom(2 * k.Store.Newest().Bytes)
	var needed lockstep.Position
	needed, k.sending = k.Raft.Needed(func(after lockstep.Position) bool { return hasRoom && k.Log.Bytes(after, through) <= limit })
	if needed != 0 && needed < through {
		return needed, true
	}
	return through, false
}

// offerNewest makes no new snapshot while a follower fetches the last. Raft gives up log only with a snapshot, so it
// makes one more of the same image once a follower no longer holds the log.
func (k *Images) offerNewest(ctx context.Context) {
	newest, applied, commit := k.Store.Newest().Position, k.Progress().Applied, k.Log.CommitPosition()
	through, heldBack := k.compactable()
	released := k.heldBack && !heldBack
	if (newest <= k.Raft.OfferedImage() && !released) || newest > commit || k.sending {
		k.waitingSince = time.Now()
		return
	}
	waited := time.Since(k.waitingSince)
	if (k.Log.Bytes(applied, commit) > maxTailBytes && waited < maxOfferWait) || time.Now().Before(k.nextOffer) || k.awaitsArchive(newest, waited) {
		return
	}
	if k.Raft.OfferNewestImage(ctx, through) {
		k.heldBack, k.waitingSince = heldBack, time.Now()
	} else {
		k.nextOffer = time.Now().Add(min(waited, maxOfferWait))
	}
	// Copying verifies an image, and drops it if it is damaged.
	if k.Store.Newest().Position < newest && applied > k.retakenAt {
		k.retakenAt = applied
		k.Snapshots.Do((*core.Snapshots).TakeOwn)
	}
}

// awaitsArchive keeps Raft's snapshot from passing the archive. A member that installs one drops its log, so otherwise restarts
// and replacements during an outage could leave nobody with the entries that the archive needs next. An archive that works, and is
// always an image behind, is not awaited for ever, or the log would never be trimmed.
func (k *Images) awaitsArchive(image lockstep.Position, waited time.Duration) bool {
	if k.Archive == nil {
		return false
	}
	s := k.Archive.Status()
	return s.Position < image && (s.Problem != "" || s.Lag > maxOfferWait/2 || waited < maxOfferWait)
}

func (k *Images) trim() error {
	if !k.pins.TryLock() {
		return nil
	}
	defer k.pins.Unlock()
	images := k.Store.List()
	keepFrom := oldestKept(images)
	if k.Archive != nil {
		keepFrom = min(keepFrom, k.Archive.KeepFrom())
	}
	for _, image := range images {
		// Raft's snapshot can be made again only from an image that is no later.
		offered := k.sending && image.Position == k.Raft.OfferedImage()
		if image.Position >= keepFrom || offered || core.Get(k.Snapshots, func(s *core.Snapshots) bool { return s.InUse(image.Position) }) {
			continue
		}
		if err := k.Store.Remove(image); err != nil {
			return err
		}
	}
	return k.Log.Trim(min(keepFrom, k.Raft.Compacted(), k.Progress().Applied))
}
