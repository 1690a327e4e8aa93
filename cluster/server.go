package cluster

import (
	"net"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/internal/server"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

func (n *nodeRun) newServer(listener net.Listener, keys *pki.Keys, guard *access.Guard) *server.Server {
	c, p, f, id := n.config, n.path, &n.features, n.dir.Identity
	replica := &server.Replica{
		Link: p.link, Roster: n.roster, Reads: f.reads, Health: p.module, Observed: p.module.Parts().Observed, ReplayThrough: p.replayThrough,
	}
	n.watchRulesDrift(guard)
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
			Sessions: p.module, Streams: n.streams,
			Locator: n.locator, Watchers: watchers, Backups: backups, Keepalive: core.Keepalive(c.SessionTimeout), Logger: c.Logger,
		}),
	}
}

func (n *nodeRun) watchRulesDrift(guard *access.Guard) {
	p := n.path
	drift := &server.RulesDrift{
		Digest: guard.Digest, Others: n.otherMembers, Dial: p.replica.Transport.Dial, Logger: n.config.Logger,
	}
	drift.Serve(p.replica.Calls)
	if n.config.authenticates() {
		p.running.Go(func() { drift.Run(p.ctx) })
	}
}
