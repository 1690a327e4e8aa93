package core

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

const (
	// batchBytes is where a batch is full. The message that reaches it is the batch's last.
	batchBytes = 320 << 10
	// maxUncommitted batches keep the disk and the network busy. With more, they only get smaller.
	maxUncommitted = 2
	// MaxUnapplied is how many batches the log may run ahead of the leader's service.
	MaxUnapplied = 6
	// maxUnconfirmed is how far it may run ahead of the output that is released.
	maxUnconfirmed = 12
	// turnBytes is the least that a session may put in a batch when its turn comes.
	turnBytes = 16 << 10
	// runOverhead is about what a run takes in a batch beyond its messages.
	runOverhead = 64
	// maxEvents bounds the connects, and the ends, in one batch.
	maxEvents = 1024
)

// source is what one connection has sent and no batch holds yet.
type source struct {
	connection *Connection
	outbox     *outbox.Outbox
	epoch      uint64
	messages   run.Queue
	// received is the client's latest ack, and logged the latest that is in a batch.
	received, logged uint64
	waiting          bool
	debt             debt
	// sequenced counts the bytes that have gone into batches. Egress turns it into credit.
	sequenced uint64
}

// proposal is a batch that has not yet passed the fence.
type proposal struct {
	number  uint64
	encoder batch.Encoder
	entry   []byte
}

// sequencer puts one term's input in order. The leadership feeds it, and proposes what next returns.
//
// Invariant: inFlight holds the batches numbered from nextNumber-len(inFlight), in order.
type sequencer struct {
	term   lockstep.Term
	limits lockstep.Limits
	out    *Output
	// opening is batch 0 until it has been made. Nothing else is sequenced until started.
	opening                      *batch.NewLeadershipTerm
	started, suspended, shutDown bool
	// held keeps clients' messages out of batches, as back pressure. All else goes on.
	held bool
	// draining keeps everything out of batches, for a handover.
	draining bool
	// nextRecord, if set, gives each batch its record.
	nextRecord func(*confirm.Record)
	// tick is set while a batch is wanted even if there is no input, for its record or its time.
	tick bool
	// released is the last entry whose output this node has let out.
	released lockstep.Position

	actions  []*Action
	connects []batch.Connect
	ends     []batch.End
	waiting  []*source // in the order of their turns
	requeued []*source
	// acks is set while a waiting source may have an ack that is in no batch.
	acks bool

	overdraft overdraft

	nextNumber       uint64
	firstUncommitted uint64
	inFlight, spare  []*proposal
	progress         control.Progress
	batch            batch.Batch
}

func newSequencer(term lockstep.Term, opening batch.NewLeadershipTerm, out *Output) *sequencer {
	return &sequencer{term: term, limits: opening.Limits, out: out, opening: &opening, overdraft: overdraft{out: out, size: poolSize(opening.Limits)}}
}

// offer queues a frame's messages, which must be the connection's next, and its ack.
func (s *sequencer) offer(from *source, messages run.Run, received uint64) {
	if messages.Count == 0 {
		from.messages.Shrink()
	}
	from.messages.AppendRun(messages)
	from.received = max(from.received, received)
	s.acks = s.acks || from.received > from.logged
	if !from.waiting && from.hasInput() {
		from.waiting = true
		s.waiting = append(s.waiting, from)
	}
}

func (from *source) hasInput() bool { return from.messages.Size() > 0 || from.received > from.logged }

// abandon drops the messages of a connection that has ended. Its client sends them again.
func (from *source) abandon() { from.messages = run.NewQueue(from.messages.Last()) }

func (s *sequencer) hasInput() bool {
	return len(s.waiting)+len(s.actions)+len(s.connects)+len(s.ends) > 0 || s.tick
}

// unconfirmed counts the entries whose output has not been released, with those that are still in flight.
func (s *sequencer) unconfirmed() int {
	return len(s.inFlight) + int(s.progress.Applied-min(s.released, s.progress.Applied))
}

// awaitsConfirmation reports whether no batch may be made. One that has images taken waits until its record can cover all before it.
func (s *sequencer) awaitsConfirmation() bool {
	return s.unconfirmed() >= maxUnconfirmed || (len(s.actions) > 0 && s.actions[0].request.TakesImages() && s.unconfirmed() > 0)
}

func (s *sequencer) committed(number uint64) { s.firstUncommitted = max(s.firstUncommitted, number+1) }

// applied lets go of the batches that have passed the fence.
func (s *sequencer) applied(p control.Progress) {
	if p.Term != s.term || p.Applied < s.progress.Applied {
		return
	}
	s.progress = p
	s.firstUncommitted = max(s.firstUncommitted, p.NextBatch)
	passed := 0
	for passed < len(s.inFlight) && s.inFlight[passed].number < p.NextBatch {
		passed++
	}
	s.spare = append(s.spare, s.inFlight[:passed]...)
	s.inFlight = slices.Delete(s.inFlight, 0, passed)
}

// untilTick is how long it is until a timer needs a batch. A batch in flight may fire it anyway, so
// there is no tick until all have been applied.
func (s *sequencer) untilTick(now int64) (time.Duration, bool) {
	if !s.started || s.suspended || s.shutDown || s.draining || len(s.inFlight) > 0 || s.awaitsConfirmation() || !s.progress.HasTimer {
		return 0, false
	}
	if s.progress.Deadline <= max(now, s.progress.Time) {
		return 0, true
	}
	return time.Duration(s.progress.Deadline - now), true
}

// next returns the next entry to propose, or nil if there is no input or no room for it. The entry
// stays unchanged until it has passed the fence.
func (s *sequencer) next(now int64) []byte {
	if s.nextNumber >= s.firstUncommitted+maxUncommitted || len(s.inFlight) >= MaxUnapplied || !s.gather(now) {
		return nil
	}
	var p *proposal
	if n := len(s.spare); n > 0 {
		p, s.spare = s.spare[n-1], s.spare[:n-1]
	} else {
		p = new(proposal)
	}
	s.batch.Term, s.batch.Number, s.batch.Time, s.tick = s.term, s.nextNumber, now, false
	if s.nextRecord != nil {
		s.nextRecord(&s.batch.Confirmed)
	}
	p.number, p.entry = s.nextNumber, p.encoder.Encode(&s.batch)
	s.inFlight = append(s.inFlight, p)
	s.nextNumber++
	return p.entry
}

func (s *sequencer) gather(now int64) bool {
	b := &s.batch
	b.Reset()
	switch {
	case s.opening != nil:
		b.Leadership, s.opening = s.opening, nil
		return true
	case !s.started || s.shutDown || s.draining || s.awaitsConfirmation():
		return false
	case len(s.actions) > 0:
		s.gatherAction()
		return true
	}
	s.connects = slices.DeleteFunc(s.connects, func(c batch.Connect) bool {
		take := len(b.Connects) < maxEvents && (c.Session != 0 || !s.suspended)
		if take {
			b.Connects = append(b.Connects, c)
		}
		return take
	})
	ends := min(len(s.ends), maxEvents)
	b.Ends = append(b.Ends, s.ends[:ends]...)
	s.ends = slices.Delete(s.ends, 0, ends)
	// While messages are held back, a round for each keepalive would cost the square of the sessions. One
	// with each connect clears away the sources of connections that have ended.
	if (!s.suspended && !s.held) || s.acks || len(b.Connects) > 0 {
		room := batchBytes
		for before := 0; room > 0 && room != before; {
			before, room = room, s.gatherRound(room)
		}
		s.acks = room <= 0
	}
	wait, hasTimer := s.untilTick(now)
	return len(b.Connects)+len(b.Runs)+len(b.Ends) > 0 || s.tick || (hasTimer && wait == 0)
}

func (s *sequencer) gatherAction() {
	a := s.actions[0]
	s.actions = slices.Delete(s.actions, 0, 1)
	a.number, s.batch.Action = s.nextNumber, a.request
	switch a.request.Action {
	case schema.ActionSuspend:
		s.suspended = true
	case schema.ActionResume:
		s.suspended = false
	case schema.ActionShutdown:
		s.shutDown = true
	}
}

// gatherRound gives each waiting source one turn at an equal share of the room, and returns what room
// is left. Those with more to send go to the back.
func (s *sequencer) gatherRound(room int) int {
	served := 0
	for ; served < len(s.waiting) && room > 0; served++ {
		from := s.waiting[served]
		share := max(room/(len(s.waiting)-served), turnBytes)
		if s.suspended || s.held || (from.outbox.Size() > s.limits.OutboxSoftBytes && !s.overdraft.recalls(from)) {
			share = 0
		}
		if messages := from.messages.Take(share); messages.Count > 0 || from.received > from.logged {
			s.batch.Runs = append(s.batch.Runs, batch.Run{
				Session: from.outbox.Session, Epoch: from.epoch, Received: from.received, Messages: messages,
			})
			from.logged = from.received
			if messages.Count > 0 {
				from.sequenced += uint64(len(messages.Bytes))
				s.out.notify(Sequenced, from.connection)
			}
			s.overdraft.repay(from, len(messages.Bytes))
			room -= len(messages.Bytes) + runOverhead
		}
		from.waiting = from.hasInput()
		if from.waiting {
			s.requeued = append(s.requeued, from)
		}
	}
	s.waiting = append(slices.Delete(s.waiting, 0, served), s.requeued...)
	clear(s.requeued)
	s.requeued = s.requeued[:0]
	return room
}
