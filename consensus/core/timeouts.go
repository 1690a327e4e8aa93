package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	defaultDisconnectTimeout = time.Second
	// defaultNamedTimeout leaves time to bring a gateway back by hand.
	defaultNamedTimeout = time.Hour
	// failoverGrace covers a client that waits out a frozen leader, tries a frozen follower, and pauses. A client
	// gets it once for each silence, however many leaders there are meanwhile.
	failoverGrace = 2*wire.MissedKeepalives*wire.MaxKeepalive + time.Second
	// crowdPause without any late client finding the leader shows that those still away are not just queueing.
	crowdPause = time.Second
	// crowdSilence makes a client late. One that comes sooner shows no queue, or else the clients that follow each
	// change of leader at once would keep a dead one connected.
	crowdSilence = failoverGrace - crowdPause
	// unloggedShare bounds the part of the silence counted in a term that is not in the log yet, and so is lost with
	// the leader. Records of a long silence are therefore ever further apart.
	unloggedShare = 8
)

// Keepalive is how often a node speaks to a client that it has nothing to say to.
func Keepalive(sessionTimeout time.Duration) time.Duration {
	return min(sessionTimeout/(2*wire.MissedKeepalives), wire.MaxKeepalive)
}

// heartbeat has a client speak within half of its shorter timeout.
func (s *session) heartbeat(sessionTimeout time.Duration) time.Duration {
	t := s.timeouts(sessionTimeout)
	return min(t.Disconnect/4, t.Expiry/4, Keepalive(sessionTimeout))
}

func (s *session) timeouts(sessionTimeout time.Duration) batch.Timeouts {
	expiry := sessionTimeout
	if s.Name != "" {
		expiry = max(expiry, defaultNamedTimeout)
	}
	return batch.Timeouts{Disconnect: cmp.Or(s.Timeouts.Disconnect, defaultDisconnectTimeout), Expiry: cmp.Or(s.Timeouts.Expiry, expiry)}
}

// judgeSessions runs once a sweep. Its verdicts take effect through the log.
func (l *leadership) judgeSessions() {
	q, out := l.sequencer, &l.node.out
	silencesBefore, endsBefore, noticesBefore := len(q.silences), len(q.ends), len(out.Notices)
	unanswered := false
	for _, c := range l.connections {
		unanswered = unanswered || c.session == nil
		if s := l.sessions[c.connect.Session]; s != nil && c.session == nil {
			s.resuming = true
		}
		// Messages that wait for their principal's rate cannot be sequenced to free a loan, so their client must send them again.
		if q.overdraft.tooSlow(&c.source.debt, c.arrived) || (c.source.parked && q.overdraft.recalls(&c.source)) {
			c.notify(Aborted)
		}
	}
	l.serving.sweep(l.node.Now, l.node.roundTrip, q)
	// Clients open only so many connections at a time, so others may be queueing behind those that wait for the service.
	admitting := l.serving.committing && (l.serving.releasing || !unanswered)
	if admitting && q.started && !q.suspended {
		l.served += SweepInterval
		l.crowdWait = max(l.crowdWait-SweepInterval, 0)
	}
	for _, s := range l.sessions {
		l.listen(s)
		switch c := s.connection; {
		case q.suspended:
			s.silent, s.unacking = 0, 0
		case s.resuming || (c != nil && c.source.debt.wanted > 0):
			// A client can say nothing until its resume is answered, or while it is not read for want of a
			// loan, so those waits are not held against it.
		case admitting || (c != nil && l.serving.committing):
			l.judge(s)
		}
		s.resuming = false
		if silencesBefore == 0 { // or a log that is slower than the sweeps would have ever more to catch up with
			l.logSilence(s)
		}
	}
	// The order of a map must not reach the log or the output, or a simulation could not be repeated.
	slices.SortFunc(q.silences[silencesBefore:], func(a, b batch.SessionSilence) int { return cmp.Compare(a.Session, b.Session) })
	slices.SortFunc(q.ends[endsBefore:], func(a, b batch.End) int { return cmp.Compare(a.Session, b.Session) })
	slices.SortFunc(out.Notices[noticesBefore:], func(a, b Notice) int { return byRequest(a.Connection, b.Connection) })
}

// listen ends a session's silence if bytes have come, and gives it the grace after an outage.
func (l *leadership) listen(s *session) {
	if c := s.connection; c != nil && c.arrived != c.judged {
		c.judged, s.silent = c.arrived, 0
		// What is read just after an outage may have been sent before the client gave up on this leader.
		if l.serving.sinceOutage >= outageTime {
			s.grace = 0
		}
	}
	if l.serving.outage {
		s.grace = failoverGrace
	}
}

func (l *leadership) judge(s *session) {
	closed, timeouts := s.Outbox.Closed(), s.timeouts(l.node.config.SessionTimeout)
	s.silent += SweepInterval
	switch {
	case !closed && !s.isSlowConsumer(l.limits.OutboxSoftBytes):
		s.unacking = 0
	case s.grace > 0: // the client may be looking for the leader, and cannot ack
	case s.silent == SweepInterval, s.isPresent(l.node.config.SessionTimeout):
		// Even a visit between two sweeps counts, or a client could keep its session for ever without an ack.
		s.unacking += SweepInterval
	}
	switch {
	case l.mayBeQueueing(s):
	case s.silent > timeouts.Expiry+s.grace, closed && s.unacking > timeouts.Expiry:
		l.endSession(s, schema.EndingExpired)
	case s.unacking > timeouts.Expiry:
		s.unacking = 0 // the client gets as long again to take what is left
		l.endSession(s, schema.EndingSlowConsumer)
	case s.silent > timeouts.Disconnect+s.grace && !s.Disconnected && !closed:
		l.disconnect(s)
	}
}

// isPresent reports whether the client is connected, and keeps up its heartbeats.
func (s *session) isPresent(sessionTimeout time.Duration) bool {
	return s.connection != nil && s.silent <= 2*(s.heartbeat(sessionTimeout)+SweepInterval)
}

func (l *leadership) mayBeQueueing(s *session) bool { return s.grace > 0 && l.crowdWait > 0 }

// logSilence keeps the replicas' copy of a session's silence a little behind the leader's, for whoever leads next.
// A client that keeps up its heartbeats and its acks costs the log nothing.
func (l *leadership) logSilence(s *session) {
	now := batch.Silence{Silent: s.silent, Unacking: s.unacking}
	switch {
	case s.isPresent(l.node.config.SessionTimeout):
		now.Silent = 0
	case l.mayBeQueueing(s) && !s.Disconnected:
		now.Silent = 0 // a change of leader would start the queue again
	}
	if s.unacking <= SweepInterval && s.connection != nil {
		now.Unacking = 0
	}
	isStale := func(logged, now time.Duration) bool {
		return now < logged || now-logged > min(now, l.served)/unloggedShare
	}
	if isStale(s.logged.Silent, now.Silent) || isStale(s.logged.Unacking, now.Unacking) {
		s.logged = now
		l.sequencer.silences = append(l.sequencer.silences, batch.SessionSilence{Session: s.Outbox.Session, Epoch: s.Epoch, Silence: now})
	}
}

// disconnect also ends the connection, whose runs are void from here on, so that a client which is
// still there resumes.
func (l *leadership) disconnect(s *session) {
	s.Disconnected = true
	l.sequencer.ends = append(l.sequencer.ends, batch.End{Session: s.Outbox.Session, Ending: schema.EndingDisconnected, Epoch: s.Epoch})
	if s.connection != nil {
		s.connection.notify(Aborted)
		s.connection = nil
	}
}

// isSlowConsumer reports whether the outbox is too full through the client's fault. It is not if the client
// has acked everything, and only the log is slow to say so.
func (s *session) isSlowConsumer(softBytes int64) bool {
	return s.Outbox.Size() > softBytes && s.received < s.Outbox.Released().End.Number
}
