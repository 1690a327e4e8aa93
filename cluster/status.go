package cluster

import (
	"github.com/lockstep-rsm/lockstep/cluster/internal/status"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/timeline"
)

// startStatus gives the node's status to the other members, to gossip and to the monitor.
func (n *nodeRun) startStatus(keys *pki.Keys) {
	c, p, f, parts := n.config, n.path, &n.features, n.path.module.Parts()
	f.status = &status.Reporter{
		Self: c.ID, AppVersions: n.versions, Quarantine: n.dir.Records().Quarantine(), Page: c.pageForOthers(n.roster.Address(c.ID).Client),
		Observed: parts.Observed, Health: parts.Health, Lag: parts.Lag, Clock: parts.Clock, Confirmation: parts.Confirmation,
		Serving: func() bool { return p.ctx.Err() == nil && !p.module.Diverged() },
		Doubt:   p.replica.Members.Doubt, Fitness: f.handover.Answer, Reads: f.reads, Dial: p.replica.Transport.Dial,
		Membership: p.replica.Engine.Membership, Agent: &p.counters.Agent, Clients: p.module.Clients,
		Roster: n.roster, Log: n.log, Images: n.images, Streams: n.streams, StreamsDamaged: f.scrubber.StreamsDamaged,
	}
	f.status.Serve(p.replica.Calls)
	gauges := &status.Gauges{
		Reporter: f.status, Contacts: n.startTimeline(), Counters: &p.counters, Commits: p.view.CommitTimes, Disk: p.disk,
		FS: n.env.FS, Keys: keys, IsLive: p.module.Live, Stopping: p.ctx.Done(),
	}
	n.gossip.Register(p.replica.Calls)
	p.running.Go(func() { n.gossip.Run(p.ctx, gauges.Condition, p.replica.Transport.DialAt) })
	n.monitor.Attach(gauges)
}

// startTimeline feeds the monitor's timeline from the log, from this member and from the others.
func (n *nodeRun) startTimeline() *status.Contacts {
	p, reporter, recorder := n.path, n.features.status, n.monitor.Timeline()
	p.link.Journal = timeline.NewJournal(&recorder.Timeline)
	witness := &status.Witness{Reporter: reporter, Timeline: recorder}
	_, witness.LogEnd = n.log.Range()
	p.running.Go(func() { witness.Run(p.ctx) })
	contacts := &status.Contacts{Self: n.config.ID, Page: reporter.Page, Timeline: recorder, Dial: reporter.Dial}
	contacts.Serve(p.replica.Calls)
	p.callEachPeer(contacts.Follow)
	return contacts
}
