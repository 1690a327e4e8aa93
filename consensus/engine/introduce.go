package engine

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	// A peer that has not been met in this run is tried after ever longer pauses.
	firstIntroduction, slowestIntroduction = 10 * time.Millisecond, time.Second
	// A directory that is not confirmed says so after firstReminder, and then every reminderInterval.
	firstReminder, reminderInterval = 500 * time.Millisecond, 30 * time.Second
)

// introduceToAll follows the membership. It also starts the heartbeats of each non-voter.
func (r *roll) introduceToAll(ctx context.Context) {
	var introducing sync.WaitGroup
	defer introducing.Wait()
	for begun := map[ids.Replica]bool{}; ; {
		m, changed := r.engine.Membership()
		for peer, votes := range m.Votes {
			if !begun[peer] && !peer.IsInvitation() && peer.Member() != r.engine.replica().Member() {
				begun[peer] = true
				introducing.Go(func() { r.introduce(ctx, peer) })
				if !votes {
					introducing.Go(func() { r.engine.sendHeartbeats(ctx, peer) })
				}
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
	}
}

// introduce dials a peer until that knows of this run. Raft alone would leave two followers strangers.
func (r *roll) introduce(ctx context.Context, peer ids.Replica) {
	for pause := firstIntroduction; ; pause = min(2*pause, slowestIntroduction) {
		_ = r.engine.transport.Exchange(ctx, peer.Member(), func(io.ReadWriter) error { return nil })
		r.mu.Lock()
		met := r.met[peer]
		r.mu.Unlock()
		if met || !r.engine.membership().Has(peer) || !sleep(ctx, pause) {
			return
		}
	}
}

// remind says what a new directory waits for, until it is confirmed.
func (r *roll) remind(ctx context.Context) {
	for pause := firstReminder; len(r.founders) > 0 && sleep(ctx, pause); pause = reminderInterval {
		r.mu.Lock()
		confirmed, needed := r.record.Confirmed, len(r.founders)/2+1-len(r.witnesses)
		silent := slices.DeleteFunc(slices.Clone(r.founders), func(m ids.Replica) bool { return r.witnesses[m] })
		r.mu.Unlock()
		if confirmed {
			return
		}
		r.engine.config.Logger.Warn("this data directory is new, and takes no part until a majority of the other members has recorded it; start them",
			"more_needed", needed, "of_members", silent)
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
