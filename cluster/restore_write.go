package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"syscall"

	"github.com/lockstep-rsm/lockstep/cluster/datadir"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// restoringDir is made before all else that a restore writes, and removed after. While it is there no node
// starts, so the data beside it has never been used, and the next restore may remove that.
const restoringDir = "unfinished-restore"

var dataDirs = []string{storeDir, logDir, imageDir, raftDir, streamDir, evidenceDir}

// checkRestored keeps a cluster of one, too, from taking a directory for new.
func (d *directory) checkRestored() error {
	switch _, err := d.env.FS.Stat(d.path(restoringDir)); {
	case err == nil:
		return fmt.Errorf("a restore or recovery into %s has not finished; wait for it, or run it again", d.config.Dir)
	case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR):
		return disk.Failedf("looking into %s: %w", d.config.Dir, err)
	}
	return nil
}

// eachFile visits what the data's directories hold. They themselves may be links, or disks of their own.
func (d *directory) eachFile(visit func(path string) error) error {
	for _, dir := range dataDirs {
		names, err := d.env.FS.List(d.path(dir))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		for _, name := range names {
			if err == nil && name != "lost+found" {
				err = visit(d.env.FS.PathJoin(d.path(dir), name))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *directory) checkTarget(source string) error {
	if inside, err := isWithin(d.env.FS, d.config.Dir, source); err != nil || inside {
		return cmp.Or(err, fmt.Errorf("the new directory %s is in the source, which is never changed; move the source, or give the config another dir", d.config.Dir))
	}
	if _, err := d.env.FS.Stat(d.path(restoringDir)); err == nil {
		return nil
	}
	return d.checkEmpty()
}

func (d *directory) checkEmpty() error {
	return d.eachFile(func(path string) error {
		return fmt.Errorf("%s holds a node's data, and is not overwritten; move it away, or give the config another dir (%s: %w)", d.config.Dir, path, fs.ErrExist)
	})
}

// claim leaves the directory marked, locked and empty.
func (d *directory) claim() (unlock func() error, err error) {
	if _, err := d.env.FS.Stat(d.path(restoringDir)); err != nil {
		if err := d.checkEmpty(); err != nil {
			return nil, err
		} else if err := disk.MakeDir(d.env.FS, d.path(restoringDir)); err != nil {
			return nil, err
		}
	}
	if unlock, err = disk.Lock(d.env.FS, d.path(restoringDir)); err != nil {
		return nil, err
	}
	if err := d.eachFile(d.env.FS.RemoveAll); err != nil {
		return nil, errors.Join(err, unlock())
	}
	return unlock, nil
}

// write lets no directory start before all are whole.
func (r *restorer) write(ctx context.Context, targets []*directory) error {
	drawn := map[MemberID]ids.Directory{}
	for _, d := range targets {
		unlock, err := d.claim()
		if err != nil {
			return err
		}
		defer func() { _ = unlock() }() // nothing was written through it
		drawn[d.config.ID] = newDirectoryID()
	}
	together := drawn
	if len(targets) == 1 {
		together = nil
	}
	for _, d := range targets {
		d.identity = datadir.Identity{
			Format: directoryFormat, Cluster: r.report.Cluster, Incarnation: r.report.ID,
			Member: d.config.ID, Founders: r.report.Members, Directory: drawn[d.config.ID], Inherited: r.plan.shared,
		}
		if err := r.read(ctx, "Writing "+d.config.Dir, func(in *backup.Reader) error { return r.fill(d, in, together) }); err != nil {
			return fmt.Errorf("%s is unfinished, and does not start; run this again: %w", d.config.Dir, err)
		}
	}
	for _, d := range targets {
		if err := errors.Join(r.env.FS.RemoveAll(d.path(restoringDir)), disk.SyncDir(r.env.FS, d.config.Dir)); err != nil {
			return err
		}
	}
	return nil
}

func (r *restorer) fill(d *directory, in *backup.Reader, together map[MemberID]ids.Directory) (err error) {
	if d.store, err = store.Open(d.env.FS, d.path(storeDir), d.config.Logger); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.store.Close()) }()
	for _, step := range []func(*directory, *backup.Reader) error{r.fillImages, r.fillLog, r.fillStreams} {
		if err := step(d, in); err != nil {
			return err
		}
	}
	// A later call would come at a position that is dropped.
	quarantine := slices.DeleteFunc(slices.Clone(in.Quarantine), func(p Poison) bool { return p.Position > r.report.Position })
	if err := errors.Join(d.store.Put(quarantineKey, quarantine), d.acquaint(together)); err != nil {
		return err
	}
	return d.store.Put(identityKey, d.identity)
}

func (r *restorer) cluster() ids.Cluster {
	return ids.Cluster{Name: r.report.Cluster, Incarnation: r.report.ID}
}

func (r *restorer) fillImages(d *directory, in *backup.Reader) error {
	images, err := snapshot.Open(snapshot.Options{FS: d.env.FS, Dir: d.path(imageDir), Catalog: d.store, Logger: d.config.Logger})
	if err != nil {
		return err
	}
	return in.Images(func(held backup.Image, content io.Reader) error {
		if held.Position > r.report.Position {
			return nil
		}
		return images.Save(held.Position, func(to io.Writer) error { return image.Relabel(to, content, r.cluster()) })
	})
}

func (r *restorer) fillLog(d *directory, in *backup.Reader) error {
	if err := log.Create(d.logOptions()); err != nil {
		return err
	}
	entries, err := log.Open(d.logOptions())
	if err != nil {
		return err
	}
	err = engine.Found(entries, engine.Inheritance{
		Cluster: r.cluster(), Member: d.identity.Member, Founders: d.identity.Founders, Term: r.plan.term, From: in.From, Last: r.report.Position,
		Next: func() (control.Entry, error) {
			entry, err := in.Entry()
			entry.Data = withoutImageDigests(entry.Data)
			return entry, err
		},
	})
	if err = errors.Join(err, entries.Close()); err == nil {
		d.noteLogEnd(entries)
	}
	return err
}

// withoutImageDigests is needed because an image's digest covers its header, so that no image of the new cluster
// could match the old one's. The survey has decoded the entry.
func withoutImageDigests(entry []byte) []byte {
	var b batch.Batch
	if report, err := batch.DecodeReport(entry); err == nil && report.Image {
		return nil
	} else if b.Decode(entry) != nil || b.Confirmed.Image.Position == 0 {
		return entry
	}
	b.Confirmed.Image = confirm.Image{}
	return new(batch.Encoder).Encode(&b)
}

func (r *restorer) fillStreams(d *directory, in *backup.Reader) error {
	streams, err := streamstore.Open(streamstore.Options{FS: d.env.FS, Dir: d.path(streamDir), Incarnation: r.report.ID, Logger: d.config.Logger})
	if err != nil {
		return err
	}
	defer streams.Close()
	summary, err := in.Finish(streams.Import(r.plan.published, r.plan.heads))
	if err != nil {
		return err
	} else if summary.Checksum != r.report.Source.Checksum {
		return errors.New("it has changed since it was checked")
	}
	return streams.Sync()
}
