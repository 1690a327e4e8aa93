// Package engine runs dragonboat on Lockstep's log, images and transport, and hides its quirks from
// the rest of Lockstep. They are listed in docs/dragonboat.md.
package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/lni/dragonboat/v4"
	"github.com/lni/dragonboat/v4/client"
	"github.com/lni/dragonboat/v4/config"
	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/lni/dragonboat/v4/statemachine"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/raftsettings"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const (
	shard = transport.Shard
	// deployment is the id that dragonboat gives a host that names none.
	deployment = 1
	// An election timeout has at least electionTicks, and heartbeatTicks is in proportion to that.
	electionTicks  = 30
	heartbeatTicks = 3
	// receiveQueueBytes bounds the entries that wait for this node's disk. The leader sends the rest again.
	receiveQueueBytes = 16 << 20
)

func init() { raftsettings.Finish() }

// Observer hears from dragonboat's goroutines and the transport's. Only Reported may block.
type Observer interface {
	// LeaderChanged may be stale by the time it is called. The leader is 0 if none is known.
	LeaderChanged(term lockstep.Term, leader lockstep.MemberID)
	// Committed gives each entry as it is committed. Two goroutines may learn of the same one, and both give it.
	Committed(entry []byte)
	// Reported gives another member's report, which is valid during the call. Calls come one at a time, and may outlast Close.
	Reported(from ids.Replica, report confirm.Report)
	// Installed says that the log now goes on from an image, and that earlier entries may be gone.
	Installed(image lockstep.Position)
	// Failed says that the node's storage has failed. The engine has gone silent, and must be closed.
	Failed(err error)
}

// Guard keeps a member that has lost data from harming the cluster. It is a *members.Members, where the methods are explained.
type Guard interface {
	// Begin comes once the membership is known, and before Raft runs. Only MembershipChanged is called earlier.
	Begin(members.Raft) error

	// These follow the log.
	MembershipChanged(members.Membership)
	Appended(log.End) error
	Committed(members.Point)

	// These judge Raft's messages.
	InDoubt() bool
	AskedForPreVote(voter ids.Replica)
	CountVote(members.Vote) []members.Vote
	MayFollow(lockstep.Term) bool
	Ban(members.Ban)
}

// Config is what an engine is made of.
type Config struct {
	Cluster ids.Cluster
	Replica ids.Replica
	// Founders are the members with which the cluster was formatted.
	Founders []lockstep.MemberID
	// Transport is closed by the engine, even if that fails to start.
	Transport *transport.Transport
	// Calls, if set, is the transport's. It gets the methods by which followers fetch the snapshot.
	Calls           *peer.Server
	Guard           Guard
	ElectionTimeout time.Duration
	// Dir, on FS, is dragonboat's own directory.
	FS     vfs.FS
	Dir    string
	Log    *log.Log
	Images *snapshot.Store
	Store  *store.Store
	Logger *slog.Logger
	// Fsyncs, if set, gets the time of each append to the log.
	Fsyncs *measure.Histogram
}

// Engine is one Raft replica.
type Engine struct {
	config  Config
	host    *dragonboat.NodeHost
	session *client.Session

	failure    *failure
	membership *membershipTracker
	leader     *leaderWatch
	commits    *commits
	sender     *sender
	messenger  *messenger
	db         *logDB
	machine    *stateMachine

	// started is set once dragonboat has made its directories.
	started atomic.Bool
	stop    context.CancelFunc
	closing sync.Once
}

// Start recovers the replica. On return the log can be replayed from one of the images, and stays so
// until Serve.
func Start(c Config, observer Observer) (*Engine, error) {
	e := assemble(c, observer)
	logs.attach(e)
	if err := e.start(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.started.Store(true)
	// The agent need not wait while dragonboat reads through what the log knows to be committed.
	c.Log.Commit(c.Log.State().Commit)
	return e, nil
}

// assemble connects the engine's parts. It reads and starts nothing.
func assemble(c Config, observer Observer) *Engine {
	ctx, stop := context.WithCancel(context.Background())
	e := &Engine{
		config: c, stop: stop, failure: newFailure(c.Transport.Cut, observer.Failed), membership: &membershipTracker{guard: c.Guard},
		leader: &leaderWatch{self: c.Replica, timeout: c.ElectionTimeout, observer: observer, started: time.Now()},
	}
	e.commits = &commits{log: c.Log, observer: observer, failure: e.failure}
	e.sender = &sender{self: c.Replica, transport: c.Transport, membership: e.membership, commits: e.commits}
	e.messenger = &messenger{
		self: c.Replica, electionTimeout: c.ElectionTimeout, transport: c.Transport, log: c.Log,
		guard: c.Guard, failure: e.failure, leader: e.leader, membership: e.membership, commits: e.commits, sender: e.sender,
		reports: newReportInbox(observer), ctx: ctx,
	}
	e.sender.prepare = e.messenger.beforeSend
	e.db = &logDB{
		self: c.Replica, log: c.Log, store: c.Store, fsyncs: c.Fsyncs, guard: c.Guard, failure: e.failure, membership: e.membership,
		sender: e.sender, commits: e.commits,
	}
	e.machine = &stateMachine{
		clusterID: c.Cluster.Incarnation, log: c.Log, images: c.Images, files: c.FS, dir: c.Dir,
		observer: observer, commits: e.commits, failure: e.failure, logger: c.Logger,
	}
	e.sender.flows = &flows{db: e.db, electionTimeout: c.ElectionTimeout, to: map[uint64]*flow{}}
	g := e.messenger
	g.catchUps = &catchUps{log: c.Log, electionTimeout: c.ElectionTimeout, of: map[ids.Replica]*catchUp{}}
	g.fetcher = &snapshotFetcher{
		machine: e.machine, db: e.db, dial: c.Transport.Dial, deliver: func(m pb.Message) { g.deliver(batchOf(m)) }, offers: make(chan pb.Message, 1),
	}
	if c.Calls != nil {
		(&snapshotSource{files: c.FS, db: e.db, failure: e.failure, catchUps: g.catchUps}).serve(c.Calls)
	}
	return e
}

func (e *Engine) start() (err error) {
	// Dragonboat reports trouble with its directory by panicking.
	defer func() {
		if value := recover(); value != nil {
			err = disk.Failedf("%v", value)
		}
		err = cmp.Or(e.Err(), err)
	}()
	c, latest := e.config, &e.db.snapshot
	if err := raftsettings.Err(); err != nil {
		return err
	}
	dir, err := adoptDirectory(c.FS, c.Dir, c.Replica)
	if err != nil {
		return disk.Failedf("%w", err)
	}
	e.messenger.fetcher.dir = dir
	if err := e.db.load(dir); err != nil {
		return err
	}
	if err := checkLogJoins(c.Log, latest.Index); err != nil {
		return err
	}
	membership, err := storedMembership(c.Log, c.Founders, latest)
	if err != nil {
		return err
	}
	e.membership.set(membership)
	if err := c.Guard.Begin(e); err != nil {
		return err
	}
	if err := e.machine.repairSnapshot(latest); err != nil {
		return err
	}
	founders, joined := map[uint64]dragonboat.Target{}, !c.Replica.IsFounder()
	for _, member := range c.Founders {
		if !joined {
			founders[uint64(member)] = hostID(c.Cluster, member)
		}
	}
	if err := e.db.bootstrap(founders, joined); err != nil {
		return err
	}
	// After some panics, NewNodeHost returns neither a host nor an error.
	e.host, err = dragonboat.NewNodeHost(e.hostConfig())
	if e.host == nil {
		return disk.Failedf("%w", cmp.Or(err, errors.New("dragonboat gave no reason")))
	}
	_, ticks := inTicks(c.ElectionTimeout)
	replica := config.Config{
		ShardID: shard, ReplicaID: uint64(c.Replica),
		ElectionRTT: ticks, HeartbeatRTT: ticks * heartbeatTicks / electionTicks, CheckQuorum: true, PreVote: true,
		DisableAutoCompactions: true, WaitReady: true, OrderedConfigChange: true,
		// A joiner starts each run as it started its first. Its snapshot or its log promotes it again.
		IsNonVoting: joined,
	}
	e.session = e.host.GetNoOPSession(shard)
	return e.host.StartConcurrentReplica(founders, joined, func(_, _ uint64) statemachine.IConcurrentStateMachine { return e.machine }, replica)
}

// inTicks divides an election timeout into dragonboat's ticks, which are whole milliseconds. It rounds up, by less than a tick.
func inTicks(timeout time.Duration) (tick time.Duration, ticks uint64) {
	tick = max((timeout / electionTicks).Truncate(time.Millisecond), time.Millisecond)
	return tick, uint64(max((timeout+tick-1)/tick, electionTicks))
}

func (e *Engine) hostConfig() config.NodeHostConfig {
	c := e.config
	tick, _ := inTicks(c.ElectionTimeout)
	logDB := config.GetTinyMemLogDBConfig()
	logDB.Shards = 1
	return config.NodeHostConfig{
		NodeHostID:          hostID(c.Cluster, c.Replica),
		NodeHostDir:         c.Dir,
		RaftAddress:         transport.Target(c.Replica),
		RTTMillisecond:      uint64(tick.Milliseconds()),
		MaxReceiveQueueSize: receiveQueueBytes,
		RaftEventListener:   e.leader,
		Expert: config.ExpertConfig{
			Engine:              config.EngineConfig{ExecShards: 1, CommitShards: 1, ApplyShards: 1, SnapshotShards: 1, CloseShards: 1},
			LogDB:               logDB,
			LogDBFactory:        e.db,
			TransportFactory:    e.messenger,
			NodeRegistryFactory: registry{},
			FS:                  raftFS{FS: c.FS, failure: e.failure, db: e.db, started: &e.started},
		},
	}
}

// hostID is a founder's or a replica's name in Raft's membership, in the form of a UUID, as dragonboat demands.
func hostID[ID lockstep.MemberID | ids.Replica](cluster ids.Cluster, id ID) string {
	h := sha256.Sum256(fmt.Appendf(nil, "%d %s", id, cluster.Name))
	return fmt.Sprintf("%x-%x-%x-%x-%x", h[:4], h[4:6], h[6:8], h[8:10], h[10:16])
}

// Serve lets peers in.
func (e *Engine) Serve() {
	g := e.messenger
	e.config.Transport.Serve()
	g.running.Go(g.campaignWhenAlone)
	g.running.Go(func() { g.fetcher.run(g.ctx) })
	g.running.Go(func() { peer.ForEach(g.ctx, g.nonVoters, g.sendHeartbeats) })
}

// Writes counts those of the log.
func (e *Engine) Writes() measure.WriteCounts { return e.db.writes.Read() }

// HasPeers reports whether any other member is connected.
func (e *Engine) HasPeers() bool { return e.config.Transport.Inbound() > 0 }

// LeaderInTouch is 0 unless this node leads, or has heard from a leader within the election timeout.
func (e *Engine) LeaderInTouch() ids.Replica { return e.leader.inTouch() }

// RaiseTerm returns once the stored term is at least that high.
func (e *Engine) RaiseTerm(ctx context.Context, term lockstep.Term) error {
	return e.messenger.raiseTerm(ctx, term)
}

// Propose offers an entry, which is copied. Raft's own verdict is of no use, since a proposal that
// "completes" may have done so in another term: the caller watches the fence and proposes again.
func (e *Engine) Propose(entry []byte) {
	_, _ = e.host.Propose(e.session, entry, e.config.ElectionTimeout)
}

// Report sends the other members a confirm.Report, which is copied. It does not wait.
func (e *Engine) Report(encoded []byte) { e.sender.report(encoded) }

// SetPacing says whether a follower that no reply waits for may be sent its entries a little later. It is on at the start.
func (e *Engine) SetPacing(on bool) { e.sender.setPacing(on) }

// TransferLeadership asks a voter to take over. It may come to nothing.
func (e *Engine) TransferLeadership(to lockstep.MemberID) {
	m, _ := e.Membership()
	if replica, _ := m.Of(to); m.Votes[replica] {
		_ = e.host.RequestLeaderTransfer(shard, uint64(replica))
	}
}

// OfferedImage is the position of the image that a lagging follower would be sent, or 0.
func (e *Engine) OfferedImage() lockstep.Position { return lockstep.Position(e.machine.offered.Load()) }

// Compacted is the position up to which Raft has no more use for the log.
func (e *Engine) Compacted() lockstep.Position { return lockstep.Position(e.db.compacted.Load()) }

// OfferNewestImage has Raft make a snapshot of the newest image, and then give up the log through a
// position. It waits for the attempt, and reports whether that has made one.
func (e *Engine) OfferNewestImage(ctx context.Context, compactThrough lockstep.Position) bool {
	// The first entry goes in any case, so that a joiner is sent the snapshot instead of the whole log.
	option := dragonboat.SnapshotOption{OverrideCompactionOverhead: true, CompactionIndex: uint64(max(compactThrough, 1))}
	image := e.config.Images.Newest().Position
	// The service may be a few milliseconds ahead of Raft, whose snapshot must not come before the image.
	if !pollUntil(ctx, time.Millisecond, e.config.ElectionTimeout, func() bool { return lockstep.Position(e.machine.updated.Load()) >= image }) {
		return false
	}
	request, err := e.host.RequestSnapshot(shard, option, 24*time.Hour)
	if err != nil {
		return false
	}
	select {
	case result := <-request.ResultC():
		if result.Completed() {
			raise(&e.machine.offered, image)
		}
		return result.Completed()
	case <-ctx.Done():
		return false
	}
}

func raise[N ~uint64](v *atomic.Uint64, to N) {
	for old := v.Load(); old < uint64(to) && !v.CompareAndSwap(old, uint64(to)); {
		old = v.Load()
	}
}

// Fail silences the replica for good, and tells the observer. The engine must still be closed.
func (e *Engine) Fail(err error) { e.failure.set(err) }

// Err is the engine's first failure, or nil.
func (e *Engine) Err() error { return e.failure.err() }

// Close stops the replica and its transport. It leaves the log, images and store open.
func (e *Engine) Close() (err error) {
	e.closing.Do(func() {
		defer logs.detach(e)
		e.stop()
		err = e.config.Transport.Close()
		e.messenger.running.Wait()
		if e.host != nil {
			_ = e.host.StopShard(shard) // it has not started if the error is ErrShardNotFound
			close(e.failure.closed)
			e.host.Close()
		}
	})
	return err
}
