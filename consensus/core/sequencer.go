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
	// runOverhead is about what a run takes in a batch beyond its messages.
	runOverhead = 64
	// maxEvents bounds the silences, the connects, and the ends, in one batch.
	maxEvents = 1024
	// spareBytes bounds the buffers that are kept for more batches than a short link has in flight.
	spareBytes = 2 * maxPipelineBytes
)

// source is what one connection has sent and no batch holds yet.
type source struct {
	connection *Connection
	outbox     *outbox.Outbox
	epoch      uint64
	messages   run.Queue
	// received is the client's latest ack, and logged the latest that is in a batch.
	received, logged uint64
	share
	debt debt
	// throttle and traffic are the session's. While parked, the messages wait in the throttle, and only acks go on.
	throttle *throttle
	traffic  *traffic
	parked   bool
	// sequenced counts the bytes that have gone into batches. Egress turns it into credit.
	sequenced uint64
}

// proposal is a batch that has not yet passed the fence.
type proposal struct {
	number  uint64
	encoder batch.Encoder
	entry   []byte
	// buffer is the size of the largest entry that the encoder has made.
	buffer int
}

// sequencer puts one term's input in order. The leadership feeds it, and proposes what next returns.
//
// Invariant: inFlight holds the batches numbered from nextNumber-len(inFlight), in order.
type sequencer struct {
	term   lockstep.Term
	limits lockstep.Limits
	out    *Output
	// opening is batch 0 until it has been made. Until started, only resumes follow it.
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
	silences []batch.SessionSilence
	connects []batch.Connect
	ends     []batch.End
	// acks is set while a waiting source may have an ack that is in no batch.
	acks bool
	// queued counts the bytes of messages that have come since the last batch that left none behind.
	queued int

	scheduler scheduler
	pipeline  pipeline
	overdraft overdraft

	nextNumber       uint64
	firstUncommitted uint64
	inFlight, spare  []*proposal
	// buffers is the sum of their buffers.
	buffers  int
	progress control.Progress
	batch    batch.Batch
	// gathered is the size of that batch's runs.
	gathered laneBytes
}

func newSequencer(term lockstep.Term, opening batch.NewLeadershipTerm, maxLagBytes int64, out *Output) *sequencer {
	return &sequencer{
		term: term, limits: opening.Limits, out: out, opening: &opening,
		pipeline: newPipeline(maxLagBytes), overdraft: overdraft{out: out, size: poolSize(opening.Limits)},
	}
}

// offer queues a frame's messages, which must be the connection's next, and its ack.
func (s *sequencer) offer(from *source, messages run.Run, received uint64) {
	if messages.Count == 0 {
		from.messages.Shrink()
	}
	from.messages.AppendRun(messages)
	s.queued += len(messages.Bytes)
	from.received = max(from.received, received)
	s.acks = s.acks || from.received > from.logged
	s.scheduler.offered(from, messages.Count > 0)
}

func (from *source) hasInput() bool {
	return (from.messages.Size() > 0 && !from.parked) || from.received > from.logged
}

// abandon drops the messages of a connection that has ended, whose client sends them again, or of a session that has closed.
func (from *source) abandon() { from.messages = run.NewQueue(from.messages.Last()) }

func (s *sequencer) hasInput() bool {
	return s.scheduler.waiting()+len(s.actions)+len(s.silences)+len(s.connects)+len(s.ends) > 0 || s.tick
}

// unconfirmed counts the entries whose output has not been released, with those that are still in flight.
func (s *sequencer) unconfirmed() int {
	return len(s.inFlight) + int(s.progress.Applied-min(s.released, s.progress.Applied))
}

// awaitsConfirmation reports whether no batch may be made. One that has images taken waits until its record can cover all before it.
func (s *sequencer) awaitsConfirmation() bool {
	return s.unconfirmed() >= s.pipeline.unconfirmedLimit() || (len(s.actions) > 0 && s.actions[0].request.TakesImages() && s.unconfirmed() > 0)
}

func (s *sequencer) uncommitted() int { return int(s.nextNumber - s.firstUncommitted) }

func (s *sequencer) committed(number uint64) {
	if number >= s.firstUncommitted && number < s.nextNumber {
		s.firstUncommitted = number + 1
		s.pipeline.committed(s.uncommitted())
	}
}

// applied lets go of the batches that have passed the fence.
func (s *sequencer) applied(p control.Progress) {
	if p.Term != s.term || p.Applied < s.progress.Applied {
		return
	}
	s.progress = p
	for len(s.inFlight) > 0 && s.inFlight[0].number < p.NextBatch {
		passed := s.inFlight[0]
		s.inFlight = slices.Delete(s.inFlight, 0, 1)
		s.committed(passed.number)
		s.pipeline.applied(len(passed.entry))
		if s.buffers > spareBytes && len(s.inFlight)+len(s.spare) >= baseUnapplied {
			s.buffers -= passed.buffer
		} else {
			s.spare = append(s.spare, passed)
		}
	}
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
	ahead := backlog{uncommitted: s.uncommitted(), unapplied: len(s.inFlight), unconfirmed: s.unconfirmed()}
	if !s.pipeline.isOpen(ahead, s.queued, s.scheduler.isShared()) || !s.gather(now, ahead) {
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
	if grown := len(p.entry) - p.buffer; grown > 0 {
		p.buffer, s.buffers = len(p.entry), s.buffers+grown
	}
	s.inFlight = append(s.inFlight, p)
	s.pipeline.add(s.gathered)
	s.nextNumber++
	if s.scheduler.waiting() == 0 {
		s.queued = 0
	}
	return p.entry
}

func (s *sequencer) gather(now int64, ahead backlog) bool {
	b := &s.batch
	b.Reset()
	s.gathered = laneBytes{}
	switch {
	case s.opening != nil:
		b.Leadership, s.opening = s.opening, nil
		return true
	case s.shutDown || s.draining || s.awaitsConfirmation():
		return false
	case !s.started:
		// A resume needs nothing that the service has yet to say, so its commit can overlap that of batch 0.
		s.gatherConnects(false)
		return len(b.Connects) > 0
	case len(s.actions) > 0:
		s.gatherAction()
		return true
	}
	s.gatherConnects(!s.suspended)
	silences := min(len(s.silences), maxEvents)
	b.Silences = append(b.Silences, s.silences[:silences]...)
	s.silences = slices.Delete(s.silences, 0, silences)
	ends := min(len(s.ends), maxEvents)
	b.Ends = append(b.Ends, s.ends[:ends]...)
	s.ends = slices.Delete(s.ends, 0, ends)
	// While messages are held back, a round for each keepalive would cost the square of the sessions. One
	// with each connect clears away the sources of connections that have ended.
	if (!s.suspended && !s.held) || s.acks || len(b.Connects) > 0 {
		s.gathered = s.gatherRuns(ahead)
	}
	wait, hasTimer := s.untilTick(now)
	return len(b.Silences)+len(b.Connects)+len(b.Runs)+len(b.Ends) > 0 || s.tick || (hasTimer && wait == 0)
}

// gatherConnects takes resumes, and if opens is set, those too.
func (s *sequencer) gatherConnects(opens bool) {
	b := &s.batch
	s.connects = slices.DeleteFunc(s.connects, func(c batch.Connect) bool {
		take := len(b.Connects) < maxEvents && (c.Session != 0 || opens)
		if take {
			b.Connects = append(b.Connects, c)
		}
		return take
	})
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

// gatherRuns returns what each lane has put into the batch. The bulk lane keeps half of its room whatever the light one takes.
func (s *sequencer) gatherRuns(b backlog) laneBytes {
	shared := s.scheduler.isShared()
	lightRoom, bulkRoom := s.pipeline.room(lightLane, b, shared), s.pipeline.room(bulkLane, b, shared)
	light := s.scheduler.serve(lightLane, lightRoom, s)
	bulkRoom = max(bulkRoom-light, bulkRoom/2)
	bulk := s.scheduler.serve(bulkLane, bulkRoom, s)
	s.acks = light >= lightRoom || bulk >= bulkRoom
	return laneBytes{lightLane: int64(light), bulkLane: int64(bulk)}
}

func (s *sequencer) admits(from *source) bool {
	return !s.suspended && !s.held && (from.outbox.Size() <= s.limits.OutboxSoftBytes || s.overdraft.recalls(from))
}

func (s *sequencer) take(from *source, size int) int {
	// A closed session's messages would never be applied, so they stay out of the log, and earn no credit.
	if from.outbox.Closed() {
		s.overdraft.repay(from, from.messages.Size())
		from.abandon()
	}
	messages := from.throttle.take(from, size)
	if messages.Count == 0 && from.received <= from.logged {
		return 0
	}
	s.batch.Runs = append(s.batch.Runs, batch.Run{
		Session: from.outbox.Session, Epoch: from.epoch, Received: from.received, Messages: messages,
	})
	from.logged = from.received
	if messages.Count > 0 {
		from.sequenced += uint64(len(messages.Bytes))
		from.traffic.messages += int(messages.Count)
		from.traffic.bytes += payloadBytes(messages)
		s.out.notify(Sequenced, from.connection)
	}
	s.overdraft.repay(from, len(messages.Bytes))
	return len(messages.Bytes) + runOverhead
}
