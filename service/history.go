package service

import (
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// drawnBits of a history's number are random. Those above count milliseconds, so that a client can tell a
// restored cluster from a member that is left over from before.
const drawnBits = 22

// beginHistory runs in the first term of an incarnation: when the cluster is founded, after each restore, and
// after an operator has accepted that entries may be lost.
// Only that term's leader draws, so two restores of one backup differ whatever their directories say.
func (r *replica) beginHistory(b *batch.Batch) {
	l, parent := b.Leadership, r.history.Incarnation
	millis := max(ids.Incarnation(max(b.Time, 0)/int64(time.Millisecond)), parent>>drawnBits+1)
	draw := uint64(digest(l.Seed).with(actRandom))
	r.history = ids.History{Incarnation: millis<<drawnBits | ids.Incarnation(draw>>(64-drawnBits))}
	r.formatted = l.Incarnation
	// What the lost part of the parent has drawn must not be drawn again.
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

// judgeHistory refuses a client whose numbers may be of another history. The session is the one that it would
// get, or nil.
func (r *replica) judgeHistory(c *batch.Connect, s *ClientSession) schema.Refusal {
	inherited := s != nil && s.inherited
	switch {
	case c.Incarnation > r.history.Incarnation:
		return schema.RefusalEarlierIncarnation
	case c.Incarnation != r.history.Incarnation && (c.Incarnation != 0 || inherited):
		return schema.RefusalOtherIncarnation
	case inherited && c.FirstReply != 0:
		// The client may hold a reply of that number, or of one before it, that this history never made.
		if dropped, _ := s.outbox.Span(); c.FirstReply != dropped+1 {
			return schema.RefusalRepliesGone
		}
	}
	return schema.RefusalNone
}
