package cluster

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/housekeeping"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/spin"
)

// messagePath is Raft and the consensus module, and the goroutines of all that runs beside them.
type messagePath struct {
	// ctx ends, with the cause, when any part stops the node.
	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	// lingering is what may take long to end, and needs only the node's files. Raft must not go on leading meanwhile.
	lingering sync.WaitGroup

	link     *control.Link
	view     *consensus.RaftView
	replica  *consensus.Replica
	module   *consensus.Module
	counters measure.Counters

	disk      *housekeeping.Disk
	probation *housekeeping.Probation
	// replayThrough is what was known to be confirmed at the start.
	replayThrough lockstep.Position
}

// startConsensus starts Raft, the consensus module and the features around them on the node's open files. They take
// over the ports.
func (n *nodeRun) startConsensus(link *control.Link, ports listeners, keys *pki.Keys, guard *access.Guard) error {
	p := &messagePath{link: link}
	p.ctx, p.stop = context.WithCancelCause(context.Background())
	p.view, link.Meter = consensus.NewRaftView(link, p.stop, n.gossip.Wake), &p.counters.Agent
	_, logEnd := n.log.Range()
	if err := n.openReplica(p, ports, keys); err != nil {
		return errors.Join(err, ports.clients.Close())
	}
	if err := n.openModule(p, logEnd); err != nil {
		return errors.Join(err, p.replica.Close(), ports.clients.Close())
	}
	n.path = p
	p.start()
	if n.config.Spin {
		p.running.Go(func() { spin.Run(p.ctx) })
	}
	n.startFeatures(ports.clients, keys, guard)
	p.replica.Serve()
	return nil
}

func (n *nodeRun) openReplica(p *messagePath, ports listeners, keys *pki.Keys) (err error) {
	c, id, layout := n.config, n.dir.Identity, n.dir.Layout
	p.replica, err = consensus.OpenReplica(consensus.ReplicaConfig{
		Transport: transport.Config{
			Cluster: id.ClusterID(), Member: c.ID, Joined: id.Joined, Roster: n.roster, Listener: ports.peers, Dial: n.network.dialPeer,
			Keys: keys, MaxUnauthenticated: int(c.MaxUnauthenticated), Logger: c.Logger,
		},
		Founders: id.Founders, Directory: id.Directory, Quarantine: n.dir.Records().Quarantine(), ElectionTimeout: c.ElectionTimeout,
		FS: n.snapshotFS(), Dir: layout.Path(datadir.RaftDir), Log: n.log, Images: n.images, Store: n.dir.Store, Logger: c.Logger,
		AcksFile: layout.InStore(datadir.AcksFile), Boot: n.env.Boot, Fsyncs: &p.counters.Fsyncs,
		History: func() lockstep.Incarnation { return p.link.Progress().History.Incarnation },
	}, p.view)
	return err
}

// openModule is given the end of the log from before Raft started. No peer is connected yet, so the log has only
// grown since, and only if this is the one voter.
func (n *nodeRun) openModule(p *messagePath, logEnd lockstep.Position) error {
	c, id, layout := n.config, n.dir.Identity, n.dir.Layout
	storage := consensus.Storage{Log: n.log, Images: n.images, Members: p.replica.Members}
	start, err := storage.StartingPoint()
	if err != nil {
		return err
	}
	p.disk = &housekeeping.Disk{FS: n.snapshotFS(), Dirs: layout.GrowingDirs(), MinFreeBytes: c.MinFreeBytes, Log: n.log, Logger: c.Logger}
	if err := p.disk.Check(); err != nil {
		return err
	}
	// Only now that nothing has refused the directory: the events may be the last trace of what the log has lost.
	if err := n.streams.Rewind(max(logEnd, n.images.Newest().Position)); err != nil {
		return err
	}
	if p.probation, err = housekeeping.BeginProbation(n.dir.Store, n.images, time.Now()); err != nil {
		return err
	}
	membership, _ := p.replica.Engine.Membership()
	votesFile := layout.InStore(datadir.VotesFile)
	earlier, err := consensus.ReadEarlierOutput(n.snapshotFS(), votesFile, n.log, start, logEnd, membership.Voters())
	if err != nil {
		return err
	}
	votes, err := disk.OpenNote(n.snapshotFS(), votesFile)
	if err != nil {
		return err
	}
	p.replayThrough = min(earlier.Confirmed(), n.log.CommitPosition())
	p.module = consensus.New(p.ctx, consensus.Config{
		Core: core.Config{
			Cluster: id.ClusterID(), Storage: storage, Random: rand.Uint64, LogEnd: logEnd,
			Tally:  confirm.Config{Self: cmp.Or(id.Joined, ids.Replica(c.ID)), Earlier: earlier.Report, Recorded: earlier.Recorded, Ignore: c.IgnoreDivergence},
			Limits: c.Limits, AppVersion: n.versions.Newest, Inherited: id.Inherited,
			ElectionTimeout: c.ElectionTimeout, SessionTimeout: c.SessionTimeout, StallTimeout: c.StallTimeout,
			SnapshotBytes: c.SnapshotBytes, MaxLagBytes: c.MaxLagBytes,
		},
		Raft: p.replica.Engine, View: p.view, Link: p.link, Stop: p.stop, Votes: votes,
		ReleaseEvents: n.streams.Release, KeepEvidence: n.saveEvidenceImage, ImageBytesWritten: n.images.Written,
		Disks: func() core.Disks {
			return core.Disks{Log: p.replica.Engine.Writes(), Streams: n.streams.Writes(), Images: n.images.Writes()}
		},
		ClientAddresses: n.roster.ClientAddresses, Logger: c.Logger,
	})
	p.module.SetMembers(membership.Votes)
	p.module.SetLowOnSpace(p.disk.Low())
	p.view.Installed(start)
	return nil
}

// start runs the module, and keeps its membership up to date.
func (p *messagePath) start() {
	p.running.Go(p.module.Run)
	p.running.Go(func() {
		for p.ctx.Err() == nil {
			membership, changed := p.replica.Engine.Membership()
			p.module.SetMembers(membership.Votes)
			select {
			case <-p.ctx.Done():
			case <-changed:
			}
		}
	})
	p.replica.Calls.Admit = func() error {
		if p.module.Diverged() {
			return lockstep.ErrDiverged
		}
		return nil
	}
}

// callEachPeer keeps a lasting call going to every other member.
func (p *messagePath) callEachPeer(call func(context.Context, lockstep.MemberID) error) {
	p.running.Go(func() {
		peer.ForEach(p.ctx, p.replica.Members.Peers, func(ctx context.Context, replica ids.Replica) {
			p.replica.Calls.Redial(ctx, func() error { return call(ctx, replica.Member()) })
		})
	})
}

// run gives a part a goroutine. It must return when its context ends. An error stops the node.
func (p *messagePath) run(part func(context.Context) error) {
	p.running.Go(func() {
		if err := part(p.ctx); err != nil {
			p.stop(err)
		}
	})
}

// close stops all but the agent, which it tells to stop. It returns the failure that has stopped the node, if any.
func (p *messagePath) close() error {
	defer p.lingering.Wait()
	p.stop(core.ErrStopped)
	p.running.Wait()
	closeErr := p.replica.Close()
	return errors.Join(p.module.Close(), closeErr)
}
