package cluster

import (
	"cmp"
	"context"
	"net"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/internal/scrub"
	"github.com/lockstep-rsm/lockstep/cluster/internal/server"
	"github.com/lockstep-rsm/lockstep/cluster/internal/status"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/failover"
	"github.com/lockstep-rsm/lockstep/consensus/handover"
	"github.com/lockstep-rsm/lockstep/consensus/housekeeping"
	"github.com/lockstep-rsm/lockstep/consensus/members/changes"
	"github.com/lockstep-rsm/lockstep/consensus/reads"
	"github.com/lockstep-rsm/lockstep/consensus/timesync"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

// features is what a node does beside the message path. This file gives each what it needs, and nothing more.
type features struct {
	reads    *reads.Reader
	time     *timesync.Syncer
	handover *handover.Coordinator
	failover *failover.Detector
	status   *status.Reporter
	changes  *changes.Changer
	images   *housekeeping.Images
	scrubber *scrub.Scrubber
}

func (n *nodeRun) startFeatures(clients net.Listener, keys *pki.Keys, guard *access.Guard) {
	c, p, f := n.config, n.path, &n.features
	parts, engine, dial := p.module.Parts(), p.replica.Engine, p.replica.Transport.Dial

	f.reads = reads.New(reads.Config{
		ReadIndex: engine.ReadPosition, Leader: p.view.Leader, Observed: parts.Observed, Lag: parts.Lag, ElectionTimeout: c.ElectionTimeout,
	})
	p.running.Go(func() { f.reads.Run(p.ctx) })

	f.failover = failover.New(failover.Config{
		Self: cmp.Or(n.dir.Identity.Joined, ids.Replica(c.ID)), ElectionTimeout: c.ElectionTimeout, Raft: engine, InDoubt: p.replica.Members.InDoubt,
		AwaitHangUps: p.replica.Transport.AwaitHangUps, Leader: p.view.Leader, Health: parts.Health, Dial: dial, Logger: c.Logger,
	}, p.replica.Calls)
	p.running.Go(func() { f.failover.Run(p.ctx) })

	f.time = timesync.New(timesync.Config{
		Wall: c.Clock, Clock: parts.Clock, Health: parts.Health, Observed: parts.Observed, Wake: p.module.Signals.ReadClock,
		Dial: dial, OtherVoters: n.otherVoters, ElectionWanted: f.failover.ElectionWanted,
	}, p.replica.Calls)
	p.running.Go(func() { f.time.Run(p.ctx) })
	p.callEachPeer(f.time.Follow)

	f.handover = handover.New(p.ctx, handover.Config{
		Self: c.ID, Preferred: c.PreferredLeader, ElectionTimeout: c.ElectionTimeout,
		Handover: parts.Handover, Observed: parts.Observed, Wake: p.module.Signals.HandOver,
		Roster: n.roster, Dial: dial, CommitPosition: n.log.CommitPosition, Transfer: engine.TransferLeadership, SetPacing: engine.SetPacing,
		Logger: c.Logger,
	})
	p.running.Go(f.handover.Run)

	n.startScrubber()
	n.startStatus(keys)

	f.changes = changes.New(changes.Config{
		Self: c.ID, TakesPeers: c.self().PeerAddress != "", Raft: engine, ClaimOf: p.replica.Members.ClaimOf, Roster: n.roster,
		Observed: parts.Observed, Snapshots: parts.Snapshots, Leading: p.module.Leading,
		AskStatus: f.status.Ask, HandOver: f.handover.Transfer, CommitPosition: n.log.CommitPosition, Logger: c.Logger,
	})
	p.running.Go(func() { f.changes.Run(p.ctx) })

	n.serveRepairs()
	n.startHousekeeping()
	p.running.Go(func() { n.locator.Run(p.ctx) })
	port := n.newServer(clients, keys, guard)
	p.running.Go(func() { port.Run(p.ctx) })
}

func (n *nodeRun) otherVoters() []MemberID { return n.others(n.roster.Voters()) }

func (n *nodeRun) others(members []MemberID) []MemberID {
	return slices.DeleteFunc(members, func(id MemberID) bool { return id == n.config.ID })
}

// startStatus gives the node's status to the other members, to gossip and to the monitor.
func (n *nodeRun) startStatus(keys *pki.Keys) {
	c, p, f, parts := n.config, n.path, &n.features, n.path.module.Parts()
	f.status = &status.Reporter{
		Self: c.ID, AppVersions: n.versions, Quarantine: n.dir.Records().Quarantine(), Page: c.pageForOthers(n.roster.Address(c.ID).Client),
		Observed: parts.Observed, Health: parts.Health, Lag: parts.Lag, Clock: parts.Clock, Confirmation: parts.Confirmation,
		Serving: func() bool { return p.ctx.Err() == nil && !p.module.Diverged() },
		Doubt:   p.replica.Members.Doubt, Fitness: f.handover.Answer, Reads: f.reads, Dial: p.replica.Transport.Dial,
		Roster: n.roster, Log: n.log, Images: n.images, Streams: n.streams, StreamsDamaged: f.scrubber.StreamsDamaged,
	}
	f.status.Serve(p.replica.Calls)
	gauges := &status.Gauges{
		Reporter: f.status, Counters: &p.counters, Commits: p.view.CommitTimes, Disk: p.disk,
		FS: n.env.FS, Keys: keys, IsLive: p.module.Live, Stopping: p.ctx.Done(),
	}
	n.gossip.Register(p.replica.Calls)
	p.running.Go(func() { n.gossip.Run(p.ctx, gauges.Condition, p.replica.Transport.DialAt) })
	n.monitor.Attach(gauges)
}

func (n *nodeRun) startHousekeeping() {
	c, p, f, parts, dial := n.config, n.path, &n.features, n.path.module.Parts(), n.path.replica.Transport.Dial
	f.images = &housekeeping.Images{
		Store: n.images, Log: n.log, Raft: p.replica.Engine, Snapshots: parts.Snapshots, Progress: p.link.Progress,
		Probation: p.probation, Wake: p.module.Signals.ImagesChanged, SnapshotBytes: c.SnapshotBytes,
		HasRoom: func(bytes int64) bool {
			return p.disk.FreeBytes() < 0 || (p.disk.FreeBytes()-bytes)/2 >= c.MinFreeBytes
		},
		EndsProbation: func() bool { return core.Get(parts.Lag, (*core.Lag).HasCaughtUp) || p.disk.Low() },
		Copier: &housekeeping.Copier{
			Store: n.images, Snapshots: parts.Snapshots, Progress: p.link.Progress, Work: p.module.Work,
			Starved: func() bool { return core.Get(parts.Lag, (*core.Lag).Starved) }, Lagging: p.module.Lagging,
			SyncEvents: n.streams.Sync, Dial: dial, StallTimeout: c.StallTimeout,
		},
	}
	f.images.Copier.Serve(p.replica.Calls)
	p.run(f.images.Run)

	fetcher := &housekeeping.Fetcher{
		Store: n.streams, ReadPosition: f.reads.Position,
		Peers: func() []MemberID { return n.others(n.roster.Members()) }, OtherVoters: n.otherVoters, Dial: dial, Logger: c.Logger,
	}
	fetcher.Serve(p.replica.Calls)
	p.running.Go(func() { fetcher.Run(p.ctx) })
	retention := &housekeeping.Retention{
		Store: n.streams, MaxAge: c.Streams.MaxAge, MaxBytes: c.Streams.MaxBytes, MinFreeBytes: c.MinFreeBytes, Archive: c.Streams.Archive,
		Clock: parts.Clock, Progress: p.link.Progress, Logger: c.Logger,
	}
	p.running.Go(func() { retention.Run(p.ctx) })

	files := &datadir.Watch{Layout: n.dir.Layout, Log: n.log, Images: n.images, Streams: n.streams}
	p.run(func(ctx context.Context) error {
		return p.disk.Watch(ctx, p.module.SetLowOnSpace, func() error { return cmp.Or(n.dir.Store.Err(), n.streams.Err(), files.Check()) })
	})
	p.running.Go(func() { p.disk.FreeWhenLow(p.ctx, c.ElectionTimeout, parts.Snapshots) })
}

func (n *nodeRun) newServer(listener net.Listener, keys *pki.Keys, guard *access.Guard) *server.Server {
	c, p, f, id := n.config, n.path, &n.features, n.dir.Identity
	replica := &server.Replica{
		Link: p.link, Roster: n.roster, Reads: f.reads, Health: p.module, Observed: p.module.Parts().Observed, ReplayThrough: p.replayThrough,
	}
	watchers := server.NewWatchers(replica, n.gossip.View, c.MaxWatchers)
	backups := &server.Backups{
		Replica: replica, Log: n.log, Images: n.images, Streams: n.streams, Pin: f.images.Pin, Disk: p.disk, Logger: c.Logger,
		Manifest: func() lockstep.Manifest {
			membership, _ := p.replica.Engine.Membership()
			return lockstep.Manifest{
				Cluster: id.Cluster, Incarnation: id.Incarnation, Member: c.ID, Voters: membership.Voters(),
				Inherited: id.Inherited, Quarantine: f.status.Quarantine, Taken: c.Clock().UTC(),
			}
		},
	}
	return &server.Server{
		Cluster: id.ClusterID(), Listener: listener, Keys: keys, Guard: guard, MaxUnauthenticated: int(c.MaxUnauthenticated),
		Roster: n.roster, Counters: &p.counters, Logger: c.Logger,
		Sessions: &server.Sessions{
			Module: p.module, Link: p.link, Max: c.Limits.MaxSessions,
			AwaitExpectedLead: f.handover.AwaitExpectedLead, AwaitElection: f.failover.AwaitElection,
		},
		Readers:  &server.Readers{Replica: replica, Streams: n.streams, Max: c.Streams.MaxReaders},
		Watchers: watchers,
		Operators: server.NewOperators(&server.Commands{
			Self: c.ID, Leader: p.module, Replica: replica, Status: f.status.Status, View: n.gossip.View,
			Transfer: f.handover.Transfer, AcceptClock: f.time.Accept, Doubt: p.replica.Members, Changes: f.changes,
			Locator: n.locator, Watchers: watchers, Backups: backups, Keepalive: core.Keepalive(c.SessionTimeout), Logger: c.Logger,
		}),
	}
}
