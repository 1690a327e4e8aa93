package service

import (
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// onEntry is called for every committed entry, in order. The batch is nil for a report, and for Raft's own entries.
func (a *ClusteredServiceAgent) onEntry(position LogPosition, term Term, b *batch.Batch) error {
	r := a.replica
	fence, firstTerm := r.fence, r.fence.Term == 0
	if b == nil || !fence.Admit(term, b) {
		r.position = Position{Entry: position}
		return a.endEntry(nil)
	}
	if !a.config.Link.Confirmer.Recorded(b.Confirmed) {
		a.diverged = true
		return nil
	}
	a.takeWantedSnapshot()
	abandons := b.Leadership != nil && r.fence.Term <= b.Leadership.AbandonsTerm
	r.position, r.fence = Position{Entry: position}, fence
	if err := a.checkVersionOf(b, firstTerm); err != nil {
		return err
	}
	previous := r.time
	r.time = max(r.time, b.Time)
	a.config.Link.Journal.Batch(r.time, b)
	r.applying, r.messages = true, 0
	a.config.Link.Meter.Begin()
	if firstTerm || abandons || (b.Leadership != nil && b.Leadership.Incarnation != r.formatted) {
		r.beginIncarnation(b)
	}
	if firstTerm {
		r.initialize(b.Leadership)
	} else if !r.suspended && !b.CallsNoHook() {
		// Timers and messages that these hooks create wait for the next entry, so an entry always ends.
		offered := r.selfMessages.Last()
		r.fireTimers()
		r.deliverSelfMessages(offered)
	}
	if b.Leadership != nil {
		a.onNewLeadershipTerm(b, previous)
	}
	for _, silence := range b.Silences {
		r.onSilence(silence)
	}
	for i := range b.Connects {
		a.onConnect(&b.Connects[i])
	}
	for i := range b.Runs {
		r.onRun(&b.Runs[i], r.quarantine.skippedMessage(position, b.Runs[i].Session))
	}
	for _, end := range b.Ends {
		a.onEnd(end)
	}
	if b.Action.Action == schema.ActionActivate {
		r.activate(b.Action.AppVersion)
	}
	var outcome control.ActionApplied
	if b.Action.Change != nil {
		outcome.Config = r.configure(b.Action.Change, b.Version1)
	}
	if b.Action.Close != nil {
		outcome.Close = a.onOperatorClose(b.Action.Close)
	}
	r.applying = false
	a.config.Link.Meter.EndEntry(r.messages)
	chunks := r.streams.finish()
	r.digestOutput(chunks, b.Version1)
	err := a.endEntry(chunks)
	if err == nil && b.Action.Action != schema.ActionNone {
		a.onAction(b, outcome)
	}
	return err
}

// endEntry holds back the entry's output until it is confirmed, and reports this replica's digest to the confirmer.
func (a *ClusteredServiceAgent) endEntry(chunks []stream.Output) error {
	r, link := a.replica, a.config.Link
	r.touched.publish(&link.Output, wire.Seen{Term: r.fence.Term, Position: r.position.Entry, Digest: uint64(r.digest)})
	a.publishConfig()
	a.proxy.flush(a.applied())
	if err := a.storeEvents(chunks); err != nil {
		return err
	}
	a.diverged = !link.Confirmer.Applied(a.applied(), uint64(r.digest))
	return nil
}

func (a *ClusteredServiceAgent) publishConfig() {
	if config, link := a.replica.config, a.config.Link; config != a.publishedConfig {
		a.publishedConfig = config
		link.Output.Hold(a.applied(), func() { link.SetConfig(config) })
	}
}

// initialize runs once in the cluster's life, in the first entry of its first term.
func (r *replica) initialize(l *batch.NewLeadershipTerm) {
	r.appVersion = initialVersion(l)
	_ = r.setBaseLimits(l.Limits) // nothing is set or queued yet
	r.call(hookCall{hook: batch.HookInit}, nil, r.service.OnInit)
	r.leave()
}

func (r *replica) fireTimers() {
	r.timers.takeDue(r.time)
	for t, ok := r.timers.nextDue(); ok; t, ok = r.timers.nextDue() {
		r.call(hookCall{hook: batch.HookTimer, timer: t.Key}, nil, func() {
			r.service.OnTimerEvent(Timer{Kind: t.Key.Kind, ID: t.Key.ID, Deadline: fromNanos(t.Deadline)})
		})
		r.leave()
	}
}

func (a *ClusteredServiceAgent) onNewLeadershipTerm(b *batch.Batch, previous int64) {
	r := a.replica
	unfit := r.setBaseLimits(b.Leadership.Limits)
	var previousTime time.Time
	if previous != 0 {
		previousTime = fromNanos(previous)
	}
	r.call(hookCall{hook: batch.HookTerm, number: uint64(b.Term)}, nil, func() {
		r.service.OnNewLeadershipTermEvent(Leadership{Term: b.Term, Leader: b.Leadership.Leader, PreviousTime: previousTime})
	})
	r.leave()

	a.leading = b.Leadership.Leader == a.config.Member
	if a.leading {
		started := control.LeadershipStarted{Term: b.Term, Suspended: r.suspended, Config: r.config, Unfit: unfit}
		for _, s := range r.sessions.ordered {
			started.Sessions = append(started.Sessions, s.state())
		}
		a.proxy.queue(started)
	}
}

// onRun applies a run of one session's messages. A message is applied only if it came on the session's newest connection and
// has the next number, so a resent one is never applied twice. The message numbered quarantined, if that is not 0, is skipped.
func (r *replica) onRun(in *batch.Run, quarantined uint64) {
	s := r.sessions.byID[in.Session]
	if s == nil || s.disconnected || (in.Epoch != s.epoch && !safeguard.Removed(safeguard.DuplicateCheck)) {
		return
	}
	s.ack(in.Received)
	s.idle = in.Messages.Count == 0
	rest := in.Messages.Bytes
	for number := in.Messages.First; len(rest) > 0 && s.phase == phaseOpen; number++ {
		var msg []byte
		msg, rest = run.Cut(rest)
		if number != s.applied+1 && !safeguard.Removed(safeguard.DuplicateCheck) {
			continue
		}
		if number == quarantined {
			// The session's later messages may depend on this one, so none is applied.
			r.requestClose(s, CloseReason{Cause: Quarantined})
			r.finishCloses()
			return
		}
		s.applied, s.cause = number, number
		r.messages++
		r.enter(s)
		r.service.OnSessionMessage(s, msg)
		s.cause = 0
		r.leave()
	}
}

// onAction is given what the action has done within its entry.
func (a *ClusteredServiceAgent) onAction(b *batch.Batch, applied control.ActionApplied) {
	r := a.replica
	applied.Term, applied.Number, applied.Position, applied.Request, applied.Digest = b.Term, b.Number, r.position.Entry, b.Action, uint64(r.digest)
	switch b.Action.Action {
	case schema.ActionSuspend:
		r.suspended, r.dispute = true, b.Action.Dispute
	case schema.ActionResume:
		r.suspended, r.dispute = false, batch.Check{}
	case schema.ActionSnapshot:
		if b.Action.Taker == 0 || b.Action.Taker == a.config.Member {
			applied.Err = a.takeSnapshot()
		}
	case schema.ActionShutdown:
		applied.Err = a.takeSnapshot()
		a.joined = false
	}
	// The module reads the progress to answer the operator, so that must be current first.
	a.reportProgress(false)
	if b.Action.TakesImages() {
		// This need not wait for confirmation, since it reaches no client. Nor may it: when a shutdown is replayed, the
		// agent applies the entries that confirm it only after the module has answered.
		a.proxy.send(applied)
		return
	}
	a.proxy.queue(applied)
	a.proxy.flush(applied.Position)
}
