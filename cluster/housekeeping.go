package cluster

import (
	"cmp"
	"context"

	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/housekeeping"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
)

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
	archiver := n.startArchiver()
	if archiver != nil {
		f.images.Archive = archiver
	}
	p.run(f.images.Run)

	fetcher := &housekeeping.Fetcher{
		Store: n.streams, ReadPosition: f.reads.Position,
		Peers: n.otherMembers, OtherVoters: n.otherVoters, Dial: dial, Logger: c.Logger,
	}
	fetcher.Serve(p.replica.Calls)
	p.running.Go(func() { fetcher.Run(p.ctx) })
	retention := &housekeeping.Retention{
		Store: n.streams, MaxAge: c.Streams.MaxAge, MaxBytes: c.Streams.MaxBytes, MinFreeBytes: c.MinFreeBytes, Archive: c.Streams.Archive,
		Clock: parts.Clock, Progress: p.link.Progress, Logger: c.Logger,
	}
	if archiver != nil {
		retention.KeepFrom = archiver.KeepEventsFrom
	}
	p.running.Go(func() { retention.Run(p.ctx) })

	files := &datadir.Watch{Layout: n.dir.Layout, Log: n.log, Images: n.images, Streams: n.streams}
	p.run(func(ctx context.Context) error {
		return p.disk.Watch(ctx, p.module.SetLowOnSpace, func() error { return cmp.Or(n.dir.Store.Err(), n.streams.Err(), files.Check()) })
	})
	p.running.Go(func() { p.disk.FreeWhenLow(p.ctx, c.ElectionTimeout, parts.Snapshots) })
}
