package archiver

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	// yieldTime is how long a member waits for another that has more. That one's archive may be elsewhere.
	yieldTime = 3 * patience
	askTime   = time.Second
)

// holdingsCall asks a member what it could archive of the events from a time on. Only members with an archive answer.
var holdingsCall = peer.Method[int64, holdings]{Name: "archive holdings"}

// holdings say what a member lacks, so less is better.
type holdings struct {
	// First is the oldest entry in its log, and Gone the sum of the highest missing numbers of its streams.
	First lockstep.Position
	Gone  uint64
}

// Serve has a server answer the other members.
func (a *Archiver) Serve(server *peer.Server) {
	holdingsCall.Handle(server, func(_ context.Context, _ ids.Replica, since int64) (holdings, error) { return a.holdings(since) })
}

func (a *Archiver) holdings(since int64) (h holdings, _ error) {
	h.First, _ = a.config.Log.Range()
	view, err := a.config.Streams.View()
	if err != nil {
		return h, err
	}
	gone, err := view.GoneSince(since)
	for _, extent := range gone {
		h.Gone += extent.Gone
	}
	return h, errors.Join(err, view.Close())
}

// yields is for a member that is about to leave something out of the archive for good. It reports whether to wait for
// one that would leave out less. A member that is stopping cannot ask, and leaves it to the others.
func (w *segmentWriter) yields(ctx context.Context, since int64, last bool, isBetter func(theirs holdings) bool) bool {
	if last {
		return len(w.config.Peers()) > 0
	} else if !w.yieldingSince.IsZero() && time.Since(w.yieldingSince) >= yieldTime {
		return false
	}
	found := slices.ContainsFunc(w.config.Peers(), func(member lockstep.MemberID) bool {
		bounded, cancel := context.WithTimeout(ctx, askTime)
		defer cancel()
		theirs, err := holdingsCall.Call(bounded, w.config.Dial, member, since)
		return err == nil && isBetter(theirs)
	})
	if found {
		w.yieldedAt = time.Now()
	}
	if found && w.yieldingSince.IsZero() {
		w.yieldingSince = time.Now()
	}
	return found
}
