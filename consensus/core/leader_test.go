package core

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/clock"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// emptyStorage has no image, and entries that take no room unless logBytes is set.
type emptyStorage struct {
	commit, lastProposal lockstep.Position
	logBytes             int64
}

func (s *emptyStorage) CommitPosition() lockstep.Position               { return s.commit }
func (s *emptyStorage) LogBytes(_, _ lockstep.Position) int64           { return s.logBytes }
func (*emptyStorage) IsOverruled(lockstep.Term, lockstep.Position) bool { return false }
func (*emptyStorage) AcceptedLoss() (lockstep.Term, lockstep.Position)  { return 0, 0 }
func (*emptyStorage) NewestImage() (lockstep.Position, int64)           { return 0, 0 }
func (*emptyStorage) ImageDigest(lockstep.Position) (uint64, bool)      { return 0, false }

func (s *emptyStorage) LastProposal(through lockstep.Position) lockstep.Position {
	return min(s.lastProposal, through)
}

// leader is the core of member 1 of three, which has just been elected in term 2. The test is its Raft, its agent
// and its clock.
type leader struct {
	*Core
	t *testing.T

	storage emptyStorage
	seen    Observation
	work    uint64
	disks   Disks
	// talking are the connections that bring a byte before each sweep.
	talking []*Connection
	// cutOff keeps the batches that hold only silences from being applied as time passes. silences has the last
	// that was applied for each session.
	cutOff   bool
	silences map[lockstep.SessionID]batch.Silence

	proposed [][]byte
	notices  map[*Connection][]NoticeKind
	lines    []string
	handOver bool
}

func newLeader(t *testing.T, sessions ...*outbox.Outbox) *leader {
	l := &leader{t: t, notices: map[*Connection][]NoticeKind{}, silences: map[lockstep.SessionID]batch.Silence{}}
	l.Core = New(Config{
		Tally: confirm.Config{Self: 1}, Storage: &l.storage, Random: func() uint64 { return 1 }, Limits: testLimits,
		ElectionTimeout: 300 * time.Millisecond, SessionTimeout: time.Second, StallTimeout: 2 * time.Second, SnapshotBytes: 1 << 30, MaxLagBytes: 1 << 30,
	})
	l.SetMembers(map[ids.Replica]bool{1: true, 2: true, 3: true})
	l.seen.Raft.SetLeader(2, 1)
	l.Observe(l.seen)
	l.Clock.Hear(2, clock.Reading{Wall: 1}, 0)
	l.Clock.Steer(clock.Reading{Wall: 1}, 0)
	l.step(nil)
	l.seen.Progress = control.Progress{Term: 2, NextBatch: 1}
	started := control.LeadershipStarted{Term: 2, Config: &liveconfig.State{Limits: testLimits}}
	for _, box := range sessions {
		started.Sessions = append(started.Sessions, control.Session{Outbox: box, Epoch: 1})
	}
	l.step(started)
	for _, s := range l.node.leadership.sessions {
		s.grace = 0
	}
	require.Len(t, l.proposed, 1, "the term's first batch")
	l.proposed, l.lines = nil, nil
	return l
}

// step gives the core what the test has set, and an event if there is one.
func (l *leader) step(event control.Event) {
	l.Observe(l.seen)
	if event != nil {
		l.Event(event)
	}
	l.advance()
}

func (l *leader) advance() {
	l.Advance()
	out := l.Output()
	for _, p := range out.Proposals {
		l.proposed = append(l.proposed, slices.Clone(p.Entry))
	}
	for _, n := range out.Notices {
		l.notices[n.Connection] = append(l.notices[n.Connection], n.Kind)
	}
	for _, line := range out.Lines {
		l.lines = append(l.lines, line.Message)
	}
	l.handOver = l.handOver || out.HandOver
	out.Reset()
}

func (l *leader) pass(d time.Duration) {
	for range d / SweepInterval {
		l.seen.Now += SweepInterval
		l.Observe(l.seen)
		for _, c := range l.talking {
			c.Arrived(c.arrived + 1)
		}
		l.Sweep(Sample{Work: l.work + uint64(l.seen.Progress.Applied), HasPeers: true, Disks: l.disks})
		l.advance()
		l.applySilences()
	}
}

func (l *leader) applySilences() {
	for !l.cutOff && len(l.proposed) > 0 {
		var b batch.Batch
		require.NoError(l.t, b.Decode(l.proposed[0]))
		if len(b.Silences) == 0 || len(b.Connects)+len(b.Runs)+len(b.Ends) > 0 {
			return
		}
		l.apply(&b)
		l.proposed = l.proposed[1:]
		l.step(nil)
	}
}

func (l *leader) apply(b *batch.Batch) {
	for _, s := range b.Silences {
		l.silences[s.Session] = s.Silence
	}
	l.seen.Progress = control.Progress{Term: b.Term, NextBatch: b.Number + 1}
}

// endings applies what was proposed, and returns the session endings in it.
func (l *leader) endings() (endings []schema.Ending) {
	for _, entry := range l.proposed {
		var b batch.Batch
		require.NoError(l.t, b.Decode(entry))
		for _, end := range b.Ends {
			endings = append(endings, end.Ending)
		}
		l.apply(&b)
	}
	l.proposed = nil
	return endings
}

// connect gives a session a connection, without a batch for the connect.
func (l *leader) connect(box *outbox.Outbox) *Connection {
	c, err := l.Connect(wire.Connect{Connection: 1}, Caller{})
	require.NoError(l.t, err)
	l.node.leadership.sequencer.connects = nil
	l.step(control.SessionConnected{Term: l.seen.Raft.Term, Request: c.connect.Request, Session: control.Session{
		Outbox: box, Epoch: 1, Silence: batch.Silence{Unacking: l.silences[box.Session].Unacking},
	}})
	l.silences[box.Session] = batch.Silence{Unacking: l.silences[box.Session].Unacking}
	return c
}
