package service

import (
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// An incarnation has these random bits below a count of milliseconds. So a later one is greater, and a client can tell
// a restored cluster from a member that is left over from before.
const randomBits = ids.IncarnationRandomBits

// beginIncarnation runs in the first term of an incarnation: when the cluster is founded, after each restore, and
// after an operator has accepted that entries may be lost.
// The random bits come from that term's leader, so two restores of one backup get different incarnations.
func (r *replica) beginIncarnation(b *batch.Batch) {
	l, parent := b.Leadership, r.history.Incarnation
	millis := max(lockstep.Incarnation(max(b.Time, 0)/int64(time.Millisecond)), parent>>randomBits+1)
	draw := uint64(digest(l.Seed).with(tagRandom))
	r.history = lockstep.History{Incarnation: millis<<randomBits | lockstep.Incarnation(draw>>(64-randomBits))}
	r.formatted = l.Incarnation
	// Reseed, or the service would get the same random numbers again as in the entries that were lost.
	r.random.Seed(l.Seed, ^l.Seed)
	if parent == 0 {
		return
	}
	r.history.Parent, r.history.After = parent, l.Inherited
	// The new replicas all start from one state, so their agreement must not end a suspension over a dispute.
	r.dispute = batch.Check{}
	r.config = r.config.Restored(draw)
	for _, s := range r.sessions.ordered {
		s.inherited = true
	}
}

// checkIncarnation refuses a client whose message and reply numbers may belong to an incarnation other than the current one.
// s is the existing session that the client would get, or nil.
func checkIncarnation(current lockstep.Incarnation, c *batch.Connect, s *ClientSession) schema.Refusal {
	inherited := s != nil && s.inherited
	switch {
	case c.Incarnation > current:
		return schema.RefusalEarlierIncarnation
	case c.Incarnation != current && (c.Incarnation != 0 || inherited):
		return schema.RefusalOtherIncarnation
	case inherited && c.FirstReply != 0:
		// The client may hold a reply of that number, or of one before it, that this history never made.
		if dropped, _ := s.outbox.Span(); c.FirstReply != dropped+1 {
			return schema.RefusalRepliesGone
		}
	}
	return schema.RefusalNone
}
