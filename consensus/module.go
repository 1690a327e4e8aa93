package consensus

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/members/gossip"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// Config is what a module is made of. Package cluster fills in every field.
type Config struct {
	Engine  ReplicaConfig
	Link    *control.Link
	Gossip  *gossip.Keeper
	Locator Locator
	// Listener takes clients. The module closes it, and the transport's, even if it fails to start.
	Listener net.Listener
	// Keys is nil without TLS. MaxUnauthenticated bounds the listener's strangers.
	Keys               *pki.Keys
	Guard              *auth.Guard
	MaxUnauthenticated int
	Streams            StreamsConfig
	// MaxWatchers bounds the watchers of each topic.
	MaxWatchers int64
	// VotesFile keeps this member's latest votes on its output.
	VotesFile        string
	IgnoreDivergence bool
	// KeepEvidence is called on the agent's goroutine, if this replica has diverged, to store its state.
	KeepEvidence func(write func(io.Writer) error)
	// PreferredLeader is 0 if there is none.
	PreferredLeader ids.Member
	// Inherited is the last entry that a restored cluster is sure to share with the old one, or 0.
	Inherited ids.Position
	// Quarantine is shown in the status.
	Quarantine []batch.Quarantine
	// Page is the URL of the node's status page, for the others' to link to. It may be empty.
	Page string
	// Limits go into the log when this node becomes the leader.
	Limits batch.Limits
	// AppVersions are those that the service supports.
	AppVersions ids.AppVersions
	// Clock is the wall clock, which has a say in cluster time. Timeouts use the monotonic clock instead.
	Clock          func() time.Time
	SessionTimeout time.Duration
	StallTimeout   time.Duration
	SnapshotBytes  int64
	MaxLagBytes    int64
	// MinFreeBytes is the space that each of Dirs should have.
	MinFreeBytes int64
	Dirs         []string
	// CheckFiles returns an error if any have been removed or replaced.
	CheckFiles func() error
}

// raft is what the module asks of the engine while it runs.
type raft interface {
	Propose(entry []byte)
	TransferLeadership(to ids.Member)
	HasPeers() bool
	IsOverruled(ids.Term, ids.Position) bool
	Accepted() members.Acceptance
}

type replicaRaft struct {
	*engine.Engine
	*members.Members
}

// ErrStopped is the cause of a module's stop when nothing has gone wrong.
var ErrStopped = errors.New("the node has stopped")

// Module is one node's consensus module.
type Module struct {
	config  Config
	cluster ids.Cluster
	member  ids.Member
	roster  *members.Roster
	logger  *slog.Logger
	log     *log.Log
	images  *snapshot.Store
	link    *control.Link
	replica *Replica
	engine  *engine.Engine
	raft    raft
	view    raftView

	ctx         context.Context
	stop        context.CancelCauseFunc
	running     sync.WaitGroup
	connections atomic.Int64
	// sessionConnections are among the connections.
	sessionConnections atomic.Int64
	gate               *accept.Gate
	complaints         accept.Complaints
	// commanding counts the admins' requests that are being carried out.
	commanding    atomic.Int64
	readingConfig atomic.Int64
	lowOnSpace    atomic.Bool
	tidy          chan struct{}
	readers       atomic.Int64
	// reshaping is held while the voters change, and while a version is activated for them.
	reshaping sync.Mutex
	// promoted, under reshaping, is the last replica whose promotion this node has proposed.
	promoted ids.Replica
	watches  *watches
	// listing counts the requests for the members that are being answered.
	listing    atomic.Int64
	confirmer  *confirmer
	divergence divergenceState
	peerLinks  peerLinks
	time       *timekeeper
	backups    backups
	trial      trial

	readiness readiness
	meters    meters
	surveys   surveys

	mu       sync.Mutex
	agent    agentState
	handover handoverState
	// leadership is nil unless this node leads.
	leadership *leadership
	leader     ids.Member
	term       ids.Term
}

// Start recovers the node's Raft state, and tells the agent where to join the log.
func Start(c Config) (*Module, error) {
	m := newModule(c)
	c.Engine.Fsyncs = &m.meters.fsyncs
	c.Engine.History = func() ids.Incarnation { return m.link.Progress().History.Incarnation }
	c.Engine.Transport.Answer, m.view.elected = m.answer, c.Gossip.Wake
	var err error
	if m.replica, err = OpenReplica(c.Engine, &m.view); err != nil {
		return nil, errors.Join(err, c.Listener.Close())
	}
	m.engine = m.replica.Engine
	m.raft = replicaRaft{m.engine, m.replica.Members}
	c.Gossip.Register(m.replica.Calls)
	start, err := m.startingPoint()
	if err == nil {
		err = m.judgeSpace()
	}
	if err == nil {
		// Only now that nothing has refused the directory: the events may be the last trace of what the log has lost.
		err = c.Streams.Store.Rewind(max(m.agent.lagFrom, m.images.Newest().Position))
	}
	if err == nil {
		err = m.trial.begin(c.Engine.Store, m.images)
	}
	if err == nil {
		err = m.openConfirmer(start)
	}
	if err != nil {
		return nil, errors.Join(err, m.replica.Close(), c.Listener.Close())
	}
	m.peerLinks.replica, m.peerLinks.self = m.replica, m.member
	m.peerLinks.talks = map[topic]talk{reportsTopic: oneWay(m.confirmer.sendReports), clockTopic: m.time.ask}
	m.view.Installed(start)
	m.replica.Serve()
	m.meters.swept()
	m.running.Go(m.loop)
	m.running.Go(func() { m.peerLinks.run(m.ctx, m.followVoters) })
	m.running.Go(func() { m.time.run(m.ctx) })
	m.running.Go(m.keepHouse)
	m.running.Go(m.watchFiles)
	m.running.Go(func() { accept.Loop(m.ctx, accept.Sparing(c.Listener, accept.Client, m.logger), m.logger, m.accept) })
	m.running.Go(m.watchDisk)
	m.running.Go(m.seekRelief)
	m.running.Go(m.relinquish)
	m.running.Go(m.tendMembers)
	m.running.Go(m.favourPreferred)
	m.running.Go(m.keepStreams)
	m.running.Go(m.probeLag)
	m.running.Go(func() { c.Gossip.Run(m.ctx, gossiper{m}.Condition, m.replica.Transport.DialAt) })
	m.running.Go(func() { c.Locator.Run(m.ctx) })
	return m, nil
}

func newModule(c Config) *Module {
	m := &Module{
		config: c, cluster: c.Engine.Transport.Cluster, member: c.Engine.Transport.Member, roster: c.Engine.Transport.Roster,
		logger: c.Engine.Logger, log: c.Engine.Log, images: c.Engine.Images, link: c.Link,
		tidy: make(chan struct{}, 1), gate: newGate(c.MaxUnauthenticated), watches: newWatches(),
	}
	m.ctx, m.stop = context.WithCancelCause(context.Background())
	m.view = raftView{changed: make(chan struct{}, 1), fail: m.stop, awaited: &c.Link.Awaited}
	m.handover.turn, m.handover.urged = make(chan struct{}, 1), make(chan struct{}, 1)
	m.readiness.wake = make(chan struct{}, 1)
	m.startMeters()
	m.time = m.newTimekeeper()
	m.agent.started = make(chan struct{})
	_, m.agent.lagFrom = m.log.Range()
	return m
}

// peers is the other members, in id order.
func (m *Module) peers() []ids.Member { return m.without(m.roster.Members()) }

// otherVoters is those of the peers that vote.
func (m *Module) otherVoters() []ids.Member { return m.without(m.roster.Voters()) }

// votes reports whether this node is a voter.
func (m *Module) votes() bool {
	_, votes := m.roster.Standing(m.member)
	return votes
}

func (m *Module) without(members []ids.Member) []ids.Member {
	return slices.DeleteFunc(members, func(id ids.Member) bool { return id == m.member })
}

func (m *Module) startingPoint() (ids.Position, error) {
	first, last := m.log.Range()
	start, found, err := m.images.StartingPoint(first)
	switch {
	case err != nil:
		return 0, err
	case !found:
		return 0, disk.Lostf("the log starts at entry %d, and no sound image reaches that far: it takes %s, or a later one", first, m.images.Path(first-1))
	case start > last:
		return 0, disk.Lostf("the log ends at entry %d, before the image %s; it has lost committed entries", last, m.images.Path(start))
	}
	return start, nil
}

// Started is closed once the service has started and has joined the log.
func (m *Module) Started() <-chan struct{} { return m.agent.started }

// Done is closed when the module has failed, or has carried out a cluster shutdown. Call Close then.
func (m *Module) Done() <-chan struct{} { return m.ctx.Done() }

// Close stops the module and tells the agent to stop. It returns the module's failure, if any.
func (m *Module) Close() error {
	m.stop(ErrStopped)
	_ = m.config.Listener.Close()
	close(m.link.Closed)
	m.running.Wait()
	err := errors.Join(m.replica.Close(), m.confirmer.close())
	// Commands that are still queued no longer matter, and must not keep this one out.
	for len(m.link.Commands) > 0 {
		select {
		case <-m.link.Commands:
		default:
		}
	}
	verdict := m.divergence.verdict.Load()
	if verdict != nil && !verdict.Replay {
		m.link.Commands <- control.KeepEvidence{Save: m.config.KeepEvidence}
	}
	m.link.Commands <- control.TerminationPosition{}
	if verdict != nil {
		return errors.Join(verdict, err)
	}
	if cause := context.Cause(m.ctx); !errors.Is(cause, ErrStopped) {
		return errors.Join(cause, err)
	}
	return err
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
