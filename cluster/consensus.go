package cluster

import (
	"github.com/lockstep-rsm/lockstep/consensus"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

// startConsensus starts the consensus module on the node's open files. The module takes over the ports.
func (n *Node) startConsensus(link *control.Link, ports listeners, keys *pki.Keys, guard *auth.Guard) (err error) {
	c, id, layout := n.config, n.dir.Identity, n.dir.Layout
	quarantine := n.dir.Records().Quarantine()
	files := &datadir.Watch{Layout: layout, Log: n.log, Images: n.images, Streams: n.streams}
	n.module, err = consensus.Start(consensus.Config{
		Gossip: n.gossip, Locator: n.locator,
		Engine: consensus.ReplicaConfig{
			Transport: transport.Config{
				Cluster: id.ClusterID(), Member: c.ID, Joined: id.Joined, Roster: n.roster, Listener: ports.peers, Dial: n.network.dialPeer, Logger: c.Logger,
				Keys: keys, MaxUnauthenticated: int(c.MaxUnauthenticated),
			},
			Founders: id.Founders, Directory: id.Directory, Quarantine: quarantine, ElectionTimeout: c.ElectionTimeout,
			FS: n.snapshotFS(), Dir: layout.Path(datadir.RaftDir), Log: n.log, Images: n.images, Store: n.dir.Store, Logger: c.Logger,
			AcksFile: layout.InStore(datadir.AcksFile), Boot: n.env.Boot,
		},
		Keys: keys, Guard: guard, MaxUnauthenticated: int(c.MaxUnauthenticated),
		Link: link, Listener: ports.clients, Limits: c.Limits.logged(), AppVersions: n.versions, Clock: c.Clock,
		SessionTimeout: c.SessionTimeout, StallTimeout: c.StallTimeout, SnapshotBytes: c.SnapshotBytes, MaxLagBytes: c.MaxLagBytes,
		MinFreeBytes: c.MinFreeBytes, Dirs: layout.GrowingDirs(), CheckFiles: files.Check,
		Streams: c.Streams.forModule(n.streams), MaxWatchers: c.MaxWatchers,
		Page:            c.pageForOthers(n.roster.Address(c.ID).Client),
		PreferredLeader: c.PreferredLeader,
		VotesFile:       layout.InStore(datadir.VotesFile), IgnoreDivergence: c.IgnoreDivergence, KeepEvidence: n.saveEvidenceImage, Quarantine: quarantine,
		Inherited: id.Inherited,
	})
	if err != nil {
		return err
	}
	n.monitor.Attach(n.module)
	return nil
}
