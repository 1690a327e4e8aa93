package cluster

import (
	"cmp"
	"path/filepath"

	"github.com/lockstep-rsm/lockstep/cluster/internal/archiver"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

var (
	// ErrArchiveDamaged matches the error for an archive of which an object is missing, or is not as it was written.
	ErrArchiveDamaged = archive.ErrDamaged
	// ErrArchiveForeign matches the error for an archive of another cluster than the one that was named.
	ErrArchiveForeign = archive.ErrForeign
)

func (c Config) validateArchive() error {
	if c.Archive == "" {
		return nil
	}
	a, err := archive.Connect(nil, c.Archive)
	if err != nil {
		return settings.Bad("archive", "%v", err)
	}
	a.Close()
	if a.Location.History != 0 {
		return settings.Bad("archive", "a node writes to its own history, so leave out #%016x", a.Location.History)
	}
	return nil
}

// resolveArchive makes a directory's path absolute, since a node remembers what it has seen there under that name.
func (c *Config) resolveArchive(from string) (err error) {
	if c.Archive == "" || archive.ParseLocation(c.Archive).IsURL() || filepath.IsAbs(c.Archive) {
		return nil
	}
	c.Archive, err = filepath.Abs(filepath.Join(from, c.Archive))
	return err
}

// startArchiver returns nil if the node has no archive.
func (n *nodeRun) startArchiver() *archiver.Archiver {
	c, p, f, parts := n.config, n.path, &n.features, n.path.module.Parts()
	if c.Archive == "" {
		return nil
	}
	resolveErr := c.resolveArchive("")
	to, err := archive.Connect(n.snapshotFS(), c.Archive)
	if err := cmp.Or(resolveErr, err); err != nil {
		p.stop(err)
		return nil
	}
	a := archiver.New(archiver.Config{
		Archive: to, Identity: n.dir.Identity, Quarantine: n.dir.Records().Quarantine(), Records: n.dir.Store,
		Log: n.log, Images: n.images, Streams: n.streams, Logger: c.Logger,
		Peers: n.otherMembers, Dial: p.replica.Transport.Dial,
		State: func() archiver.State {
			// In this order, so that the history is no older than the entries.
			released, progress := p.link.Output.Released(), p.link.Progress()
			return archiver.State{
				History: progress.History, Confirmed: min(released, progress.Applied), Voters: len(n.roster.Voters()),
				Leads:    core.Get(parts.Observed, func(o *core.Observation) bool { return o.Raft.Leader == c.ID && o.InTerm() }),
				CaughtUp: core.Get(parts.Lag, (*core.Lag).HasCaughtUp) && !p.module.Diverged(),
			}
		},
	})
	f.status.SetArchive(a.Status)
	a.Serve(p.replica.Calls)
	p.lingering.Go(func() { a.Run(p.ctx) })
	return a
}
