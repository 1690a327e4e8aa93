// Package engine runs dragonboat on Lockstep's log, images and transport, and hides its quirks from
// the consensus module.
package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/lni/dragonboat/v4"
	"github.com/lni/dragonboat/v4/client"
	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/raftio"
	"github.com/lni/dragonboat/v4/statemachine"

	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const (
	shard = transport.Shard
	// deployment is the id that dragonboat gives a host that names none.
	deployment     = 1
	electionTicks  = 30
	heartbeatTicks = 3
	// sendQueueBytes bounds what waits for a slow or frozen peer.
	sendQueueBytes = 32 << 20
	// receiveQueueBytes bounds the entries that wait for this node's disk. The leader sends the rest again.
	receiveQueueBytes = 16 << 20
)

// Observer hears from dragonboat's goroutines. No method may block.
type Observer interface {
	// LeaderChanged may be stale by the time it is called. The leader is 0 if none is known.
	LeaderChanged(term ids.Term, leader ids.Member)
	// Committed gives each committed entry, once the commit position covers it.
	Committed(entry []byte)
	// Installed says that the log now goes on from an image, and that earlier entries may be gone.
	Installed(image ids.Position)
	// Failed says that the node's storage has failed. The engine has gone silent, and must be closed.
	Failed(err error)
}

// Config is what an engine is made of.
type Config struct {
	Transport transport.Config
	// Founders are the members with which the cluster was formatted.
	Founders []ids.Member
	// Directory is the id of this member's data directory.
	Directory ids.Directory
	// Quarantine is passed on to joiners.
	Quarantine      []batch.Quarantine
	ElectionTimeout time.Duration
	FS              vfs.FS
	// Dir is dragonboat's own directory.
	Dir    string
	Log    *log.Log
	Images *snapshot.Store
	Store  *store.Store
	Logger *slog.Logger
	// AcksFile, on FS, keeps a doubt.Note. Boot names this run of the kernel.
	AcksFile string
	Boot     uint64
	// History, if set, gives that of a Standing.
	History func() ids.Incarnation
	// Fsyncs, if set, gets the time of each append to the log.
	Fsyncs *measure.Histogram
}

// Engine is one Raft replica.
type Engine struct {
	config    Config
	observer  Observer
	transport *transport.Transport
	host      *dragonboat.NodeHost
	session   *client.Session
	roll      roll
	members   members
	claims    claims
	contact   contact
	backlogs  backlogs
	acks      acks
	acksNote  *acksNote
	doubter   doubter
	history   history
	// deliver gives Raft messages.
	deliver raftio.MessageHandler
	// hostDir is where, within Dir, dragonboat keeps its snapshots.
	hostDir string

	// updated is the last entry that dragonboat has given the state machine.
	updated atomic.Uint64
	// compacted is the highest entry that dragonboat has promised not to read again.
	compacted atomic.Uint64
	// offered is the image inside dragonboat's latest snapshot.
	offered atomic.Uint64

	// running is set once dragonboat has made its directories.
	running atomic.Bool
	failure atomic.Pointer[error]
	stopped chan struct{}
	closing sync.Once

	serving     context.Context
	endServing  context.CancelFunc
	introducing sync.WaitGroup
}

// Start recovers the replica. On return the log can be replayed from one of the images, and stays so
// until Serve.
func Start(c Config, observer Observer) (*Engine, error) {
	e := &Engine{config: c, observer: observer, stopped: make(chan struct{})}
	e.contact.started, e.doubter.engine = time.Now(), e
	c.Transport.Vet, c.Transport.Inquired, c.Transport.BeforeSend = e.roll.vet, e.answerInquiry, e.beforeSend
	e.transport = transport.New(c.Transport)
	e.serving, e.endServing = context.WithCancel(context.Background())
	logs.attach(e)
	if err := e.start(); err != nil {
		return nil, errors.Join(fmt.Errorf("starting Raft in %s: %w", c.Dir, err), e.Close())
	}
	e.running.Store(true)
	// The agent need not wait while dragonboat reads through what the log knows to be committed.
	c.Log.Commit(c.Log.State().Commit)
	return e, nil
}

func (e *Engine) start() (err error) {
	// Dragonboat reports trouble with its directory by panicking.
	defer func() {
		if value := recover(); value != nil {
			err = disk.Failedf("%v", value)
		}
		if failure := e.failure.Load(); failure != nil {
			err = *failure
		}
	}()
	c := e.config
	if err := e.roll.open(e); err != nil {
		return err
	}
	if err := e.adoptDirectory(); err != nil {
		return disk.Failedf("%w", err)
	}
	db, err := newLogDB(e)
	if err != nil {
		return err
	}
	if err := e.checkLogJoins(db.snapshot.Index); err != nil {
		return err
	}
	if err := e.loadMembership(&db.snapshot); err != nil {
		return err
	}
	if err := e.checkStanding(); err != nil {
		return err
	}
	if err := e.beginRun(); err != nil {
		return err
	}
	if err := e.repairSnapshot(&db.snapshot); err != nil {
		return err
	}
	if e.host, err = dragonboat.NewNodeHost(e.hostConfig(db)); e.host == nil {
		return disk.Failedf("%w", cmp.Or(err, errors.New("dragonboat gave no reason")))
	}
	founders, joined := map[uint64]dragonboat.Target{}, !e.replica().IsFounder()
	for _, member := range c.Founders {
		if !joined {
			founders[uint64(member)] = hostID(c.Transport.Cluster, member)
		}
	}
	replica := config.Config{
		ShardID: shard, ReplicaID: uint64(e.replica()),
		ElectionRTT: electionTicks, HeartbeatRTT: heartbeatTicks, CheckQuorum: true, PreVote: true,
		DisableAutoCompactions: true, WaitReady: true, OrderedConfigChange: true,
		// A joiner starts each run as it started its first. Its snapshot or its log promotes it again.
		IsNonVoting: joined,
	}
	e.session = e.host.GetNoOPSession(shard)
	return e.host.StartConcurrentReplica(founders, joined, func(_, _ uint64) statemachine.IConcurrentStateMachine {
		return stateMachine{e}
	}, replica)
}

func (e *Engine) replica() ids.Replica { return e.config.Transport.Replica() }

func (e *Engine) hostConfig(db *logDB) config.NodeHostConfig {
	c := e.config
	logDB := config.GetTinyMemLogDBConfig()
	logDB.Shards = 1
	return config.NodeHostConfig{
		NodeHostID:          hostID(c.Transport.Cluster, e.replica()),
		NodeHostDir:         c.Dir,
		RaftAddress:         transport.Target(e.replica()),
		RTTMillisecond:      uint64(max(c.ElectionTimeout.Milliseconds()/electionTicks, 1)),
		MaxSendQueueSize:    sendQueueBytes,
		MaxReceiveQueueSize: receiveQueueBytes,
		RaftEventListener:   leaderListener{e},
		Expert: config.ExpertConfig{
			Engine:              config.EngineConfig{ExecShards: 1, CommitShards: 1, ApplyShards: 1, SnapshotShards: 1, CloseShards: 1},
			LogDB:               logDB,
			LogDBFactory:        db,
			TransportFactory:    guardedTransport{e.transport, e},
			NodeRegistryFactory: registry{},
			FS:                  raftFS{FS: c.FS, engine: e, db: db},
		},
	}
}

// hostID is a founder's or a replica's name in Raft's membership, in the form of a UUID, as dragonboat demands.
func hostID[ID ids.Member | ids.Replica](cluster ids.Cluster, id ID) string {
	h := sha256.Sum256(fmt.Appendf(nil, "%d %s", id, cluster.Name))
	return fmt.Sprintf("%x-%x-%x-%x-%x", h[:4], h[4:6], h[6:8], h[8:10], h[10:16])
}

type leaderListener struct{ *Engine }

func (l leaderListener) LeaderUpdated(info raftio.LeaderInfo) {
	leader := ids.Replica(info.LeaderID)
	if leader == l.replica() {
		l.contact.leadsIn.Store(info.Term)
	} else {
		l.contact.leadsIn.Store(0)
	}
	l.observer.LeaderChanged(ids.Term(info.Term), leader.Member())
}

// Serve lets peers in, and introduces this member to them.
func (e *Engine) Serve() {
	e.transport.Serve()
	e.introducing.Go(func() { e.roll.remind(e.serving) })
	e.introducing.Go(func() { e.roll.introduceToAll(e.serving) })
	e.introducing.Go(func() { e.watchStanding(e.serving) })
	e.introducing.Go(func() { e.doubter.resolve(e.serving) })
}

// HasPeers reports whether any other member is connected.
func (e *Engine) HasPeers() bool { return e.transport.Inbound() > 0 }

// Exchange has a conversation with a member, outside Raft.
func (e *Engine) Exchange(ctx context.Context, with ids.Member, ask func(peer io.ReadWriter) error) error {
	return e.transport.Exchange(ctx, with, ask)
}

// ExchangeAt is Exchange at another address than the roster's.
func (e *Engine) ExchangeAt(ctx context.Context, with ids.Member, address string, ask func(peer io.ReadWriter) error) error {
	return e.transport.ExchangeAt(ctx, with, address, ask)
}

// Propose offers an entry, which is copied. Raft's own verdict is of no use, since a proposal that
// "completes" may have done so in another term: the caller watches the fence and proposes again.
func (e *Engine) Propose(entry []byte) {
	_, _ = e.host.Propose(e.session, entry, e.config.ElectionTimeout)
}

// TransferLeadership asks a voter to take over. It may come to nothing.
func (e *Engine) TransferLeadership(to ids.Member) {
	m := e.membership()
	if replica, _ := m.Of(to); m.Votes[replica] {
		_ = e.host.RequestLeaderTransfer(shard, uint64(replica))
	}
}

// OfferedImage is the position of the image that a lagging follower would be sent, or 0.
func (e *Engine) OfferedImage() ids.Position { return ids.Position(e.offered.Load()) }

// Compacted is the position up to which Raft has no more use for the log.
func (e *Engine) Compacted() ids.Position { return ids.Position(e.compacted.Load()) }

// OfferNewestImage has Raft make a snapshot of the newest image, and then give up the log through a
// position. It waits for the attempt, which may come to nothing; see OfferedImage.
func (e *Engine) OfferNewestImage(ctx context.Context, compactThrough ids.Position) {
	// The first entry goes in any case, so that a joiner is sent the snapshot instead of the whole log.
	option := dragonboat.SnapshotOption{OverrideCompactionOverhead: true, CompactionIndex: uint64(max(compactThrough, 1))}
	image := e.config.Images.Newest().Position
	request, err := e.host.RequestSnapshot(shard, option, 24*time.Hour)
	if err != nil {
		return
	}
	select {
	case result := <-request.ResultC():
		if result.Completed() {
			raise(&e.offered, image)
		}
	case <-ctx.Done():
	}
}

func raise[N ~uint64](v *atomic.Uint64, to N) {
	for old := v.Load(); old < uint64(to) && !v.CompareAndSwap(old, uint64(to)); {
		old = v.Load()
	}
}

// fail stands in for returning an error to dragonboat, which would panic the embedder's process. From
// here on nothing is sent and the commit position stands still, so what Raft believes is of no effect.
func (e *Engine) fail(err error) {
	e.transport.Cut()
	if e.failure.CompareAndSwap(nil, &err) {
		e.observer.Failed(err)
	}
}

// halt fails, and holds Raft's step goroutine until Close, so that it takes no step on a false premise.
func (e *Engine) halt(err error) {
	e.fail(err)
	<-e.stopped
}

// Close stops the replica. It leaves the log, images and store open.
func (e *Engine) Close() (err error) {
	e.closing.Do(func() {
		defer logs.detach(e)
		e.endServing()
		err = e.transport.Close()
		e.introducing.Wait()
		if e.host != nil {
			_ = e.host.StopShard(shard) // it has not started if the error is ErrShardNotFound
			close(e.stopped)
			e.host.Close()
		}
		if e.acksNote != nil {
			err = errors.Join(err, e.acksNote.close(e.failure.Load() == nil))
		}
	})
	return err
}
