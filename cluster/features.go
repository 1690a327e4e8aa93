package cluster

import (
	"cmp"
	"net"
	"slices"

	"github.com/lockstep-rsm/lockstep/cluster/internal/scrub"
	"github.com/lockstep-rsm/lockstep/cluster/internal/status"
	"github.com/lockstep-rsm/lockstep/consensus/failover"
	"github.com/lockstep-rsm/lockstep/consensus/handover"
	"github.com/lockstep-rsm/lockstep/consensus/housekeeping"
	"github.com/lockstep-rsm/lockstep/consensus/members/changes"
	"github.com/lockstep-rsm/lockstep/consensus/reads"
	"github.com/lockstep-rsm/lockstep/consensus/timesync"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

// features is what a node does beside the message path. Each is given what it needs, and nothing more.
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

func (n *nodeRun) otherMembers() []MemberID { return n.others(n.roster.Members()) }

func (n *nodeRun) otherVoters() []MemberID { return n.others(n.roster.Voters()) }

func (n *nodeRun) others(members []MemberID) []MemberID {
	return slices.DeleteFunc(members, func(id MemberID) bool { return id == n.config.ID })
}
