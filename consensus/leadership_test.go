package consensus

import (
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/clock"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

type fakeRaft struct {
	proposed [][]byte
}

func (r *fakeRaft) Propose(entry []byte)          { r.proposed = append(r.proposed, slices.Clone(entry)) }
func (r *fakeRaft) TransferLeadership(ids.Member) {}
func (r *fakeRaft) HasPeers() bool                { return true }
func (r *fakeRaft) Accepted() members.Acceptance  { return members.Acceptance{} }

func (r *fakeRaft) IsOverruled(ids.Term, ids.Position) bool { return false }

// leader is a module without goroutines that has just been elected in term 2. The test is its Raft,
// its agent and its clock.
type leader struct {
	*Module
	*fakeRaft
	t *testing.T
}

func newLeader(t *testing.T, sessions ...*outbox.Outbox) leader {
	fs, logger := vfs.NewMem(), slog.New(slog.DiscardHandler)
	options := log.Options{FS: fs, Dir: "log"}
	require.NoError(t, log.Create(options))
	entries, err := log.Open(options)
	require.NoError(t, err)
	catalog, err := store.Open(fs, "store", logger)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, entries.Close()); assert.NoError(t, catalog.Close()) })
	images, err := snapshot.Open(snapshot.Options{FS: fs, Dir: "images", Catalog: catalog, Logger: logger})
	require.NoError(t, err)
	streams, err := streamstore.Open(streamstore.Options{FS: fs, Dir: "streams", Logger: logger})
	require.NoError(t, err)
	t.Cleanup(streams.Close)

	members := members.NewRoster(map[ids.Member]members.Address{1: {Client: "a"}, 2: {Client: "b"}, 3: {Client: "c"}})
	l := leader{t: t, fakeRaft: &fakeRaft{}, Module: newModule(Config{
		Engine: ReplicaConfig{Transport: transport.Config{Member: 1, Roster: members}, ElectionTimeout: 300 * time.Millisecond, Log: entries, Images: images, Logger: logger},
		Link:   control.NewLink(), Limits: testLimits, Clock: time.Now,
		SessionTimeout: time.Second, StallTimeout: 2 * time.Second, SnapshotBytes: 1 << 30, MaxLagBytes: 1 << 30,
		Streams: StreamsConfig{Store: streams},
	})}
	l.raft = l.fakeRaft
	l.startConfirmer(confirm.Config{Self: 1}, nil)
	l.view.LeaderChanged(2, 1)
	l.time.at(func(now clock.Instant) { l.time.clock.Hear(2, clock.Reading{Wall: time.Now().UnixNano()}, now, now) })
	l.time.steer()
	l.step(nil, false)
	l.link.SetProgress(control.Progress{Term: 2, NextBatch: 1}, false)
	started := control.LeadershipStarted{Term: 2, Limits: testLimits}
	for _, box := range sessions {
		started.Sessions = append(started.Sessions, control.Session{Outbox: box, Epoch: 1})
	}
	l.step(started, false)
	for _, s := range l.leadership.sessions {
		s.grace = 0
	}
	l.proposed = nil
	return l
}

func (l leader) pass(d time.Duration) {
	for range d / sweepInterval {
		l.step(nil, true)
	}
}

// endings applies what was proposed, and returns the session endings in it.
func (l leader) endings() (endings []schema.Ending) {
	for _, entry := range l.proposed {
		var b batch.Batch
		require.NoError(l.t, b.Decode(entry))
		for _, end := range b.Ends {
			endings = append(endings, end.Ending)
		}
		l.link.SetProgress(control.Progress{Term: 2, NextBatch: b.Number + 1}, false)
	}
	l.proposed = nil
	return endings
}

func TestADroppedBatchIsProposedAgainByteForByte(t *testing.T) {
	l := newLeader(t)
	for range 2 {
		l.leadership.requestAction(batch.ClusterActionRequest{Action: schema.ActionResume})
	}
	l.step(nil, false)
	first := slices.Clone(l.proposed)
	require.Len(t, first, 2)

	l.log.Commit(7)
	l.pass(time.Second)
	assert.Len(t, l.proposed, 2, "the agent has yet to read what was committed")

	l.link.SetProgress(control.Progress{Applied: 7, Term: 2, NextBatch: 1}, false)
	l.pass(sweepInterval)
	assert.Equal(t, first, l.proposed[2:])

	l.endings()
	l.pass(time.Second)
	assert.Empty(t, l.proposed)
}

func TestASilentSessionExpiresOnceButNotDuringASuspension(t *testing.T) {
	l := newLeader(t, outbox.New(1, run.Run{First: 1}))
	l.pass(time.Second)
	l.leadership.sequencer.suspended = true
	l.pass(time.Minute)
	l.leadership.sequencer.suspended = false
	l.pass(time.Second)
	assert.Empty(t, l.endings())
	l.pass(sweepInterval)
	assert.Equal(t, []schema.Ending{schema.EndingExpired}, l.endings())
	l.pass(time.Minute)
	assert.Empty(t, l.endings())
}

func TestAFullOutboxClosesASessionOnlyIfItsAcksStop(t *testing.T) {
	box := outbox.New(1, run.Run{First: 1})
	for range 100 {
		box.Append(0, make([]byte, 100))
	}
	box.Release(box.Publish(outbox.Update{}))
	l := newLeader(t, box)
	s := l.leadership.sessions[1]
	keepAlive := func(received uint64, d time.Duration) {
		for range d / sweepInterval {
			s.heard(received)
			l.pass(sweepInterval)
		}
	}
	for received := range uint64(5) {
		keepAlive(received, time.Second)
	}
	assert.Empty(t, l.endings())
	keepAlive(4, sweepInterval)
	assert.Equal(t, []schema.Ending{schema.EndingSlowConsumer}, l.endings())
}

func TestAClientThatHasAckedEverythingIsNotSlow(t *testing.T) {
	box := outbox.New(1, run.Run{First: 1})
	box.Append(0, make([]byte, 2*testLimits.OutboxSoftBytes))
	box.Release(box.Publish(outbox.Update{}))
	l := newLeader(t, box)
	for range 100 {
		l.leadership.sessions[1].heard(1)
		l.pass(sweepInterval)
	}
	assert.Empty(t, l.endings())
}

func TestOnlyAHungServiceIsHandedOver(t *testing.T) {
	l := newLeader(t)
	l.pass(time.Minute)
	assert.Empty(t, l.handover.urged, "idle")

	l.log.Commit(9)
	for range 10 {
		l.link.Pulse.Add(1)
		l.pass(time.Second)
	}
	assert.Empty(t, l.handover.urged, "slow")

	l.link.SetProgress(control.Progress{Term: 2, NextBatch: 1, Imaging: true}, false)
	l.pass(15 * time.Second)
	assert.Empty(t, l.handover.urged, "writing an image")

	l.link.Pulse.Add(1)
	l.link.SetProgress(control.Progress{Term: 2, NextBatch: 1}, false)
	l.pass(2*time.Second + sweepInterval)
	assert.Len(t, l.handover.urged, 1)
	assert.Contains(t, l.handover.stuck, "no progress")

	l.link.Pulse.Add(1)
	l.pass(sweepInterval)
	assert.Empty(t, l.handover.stuck, "it has come round")
}

func TestALeaderThatHangsInASnapshotHandsOverInTheEnd(t *testing.T) {
	l := newLeader(t)
	l.log.Commit(9)
	l.link.SetProgress(control.Progress{Term: 2, NextBatch: 1, Imaging: true}, false)
	l.pass(imagingPatience * 2 * time.Second)
	assert.Contains(t, l.handover.stuck, "no progress")
}

func TestANodeElectedInTheMiddleOfASnapshotHandsOverAtOnce(t *testing.T) {
	l := newLeader(t)
	l.link.SetProgress(control.Progress{Term: 2, NextBatch: 1, Imaging: true}, false)
	l.view.LeaderChanged(4, 1)
	l.pass(sweepInterval)
	assert.Contains(t, l.handover.stuck, "in the middle of a snapshot")
}

func TestWordFromAnEarlierTermIsIgnored(t *testing.T) {
	l := newLeader(t)
	l.view.LeaderChanged(4, 1)
	l.step(control.LeadershipStarted{Term: 2, Limits: testLimits, Sessions: []control.Session{{Outbox: outbox.New(1, run.Run{First: 1})}}}, false)
	assert.False(t, l.leadership.sequencer.started)
	assert.Empty(t, l.leadership.sessions)
}

func TestAFailoverIsNoDisconnectAndASilenceAfterItIs(t *testing.T) {
	l := newLeader(t)
	l.config.SessionTimeout = time.Hour
	l.leadership.start(control.LeadershipStarted{Sessions: []control.Session{{Outbox: outbox.New(1, run.Run{First: 1})}}})
	l.pass(failoverGrace)
	assert.Empty(t, l.endings())

	l.connect(l.leadership.sessions[1].Outbox, 0).conn, _ = net.Pipe()
	l.pass(defaultDisconnectTimeout)
	assert.Empty(t, l.endings())
	l.pass(sweepInterval)
	assert.Equal(t, []schema.Ending{schema.EndingDisconnected}, l.endings())
	l.pass(time.Minute)
	assert.Empty(t, l.endings())
}

func TestACrowdThatIsStillComingBackIsNotDisconnected(t *testing.T) {
	l, started := newLeader(t), control.LeadershipStarted{}
	l.config.SessionTimeout = time.Hour
	for id := range ids.Session(40) {
		box := outbox.New(id+1, run.Run{First: 1})
		started.Sessions = append(started.Sessions, control.Session{Outbox: box})
	}
	l.leadership.start(started)
	for _, s := range started.Sessions[1:] {
		l.connect(s.Outbox, 0).heard = func() bool { return true }
		l.pass(crowdPause / 2)
	}
	assert.Empty(t, l.endings())
	l.pass(crowdPause)
	assert.Equal(t, []schema.Ending{schema.EndingDisconnected}, l.endings()[:1], "the one that never came")
}
