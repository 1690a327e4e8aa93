package offline

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// write reads the source again for each directory.
func (r *restorer) write(ctx context.Context) error {
	id := datadir.Identity{Cluster: r.report.Cluster, Incarnation: r.report.ID, Founders: r.report.Members, Inherited: r.plan.shared}
	return datadir.Restore(r.options.Nodes, id, func(d *datadir.Dir) error {
		return r.read(ctx, "Writing "+d.Layout.Root, func(in *backup.Reader) error { return r.fill(d, in) })
	})
}

func (r *restorer) fill(d *datadir.Dir, in *backup.Reader) error {
	for _, step := range []func(*datadir.Dir, *backup.Reader) error{r.fillImages, r.fillLog, r.fillStreams} {
		if err := step(d, in); err != nil {
			return err
		}
	}
	// A later call would come at a position that is dropped.
	kept := slices.DeleteFunc(slices.Clone(in.Quarantine), func(q lockstep.Poison) bool { return q.Position > r.report.Position })
	return d.Records().SetQuarantine(kept)
}

func (r *restorer) fillImages(d *datadir.Dir, in *backup.Reader) error {
	images, err := snapshot.Open(snapshot.Options{FS: d.Layout.FS, Dir: d.Layout.Path(datadir.ImageDir), Catalog: d.Store, Logger: d.Logger})
	if err != nil {
		return err
	}
	return in.Images(func(held lockstep.BackupImage, content io.Reader) error {
		if held.Position > r.report.Position {
			return nil
		}
		return images.Save(held.Position, func(to io.Writer) error { return image.Relabel(to, content, d.Identity.ClusterID()) })
	})
}

func (r *restorer) fillLog(d *datadir.Dir, in *backup.Reader) error {
	entries, err := d.CreateLog()
	if err != nil {
		return err
	}
	err = engine.Found(entries, engine.Inheritance{
		Cluster: d.Identity.ClusterID(), Member: d.Identity.Member, Founders: d.Identity.Founders, Term: r.plan.term, From: in.From, Last: r.report.Position,
		Next: func() (control.Entry, error) {
			entry, err := in.Entry()
			entry.Data = withoutImageDigests(entry.Data)
			return entry, err
		},
	})
	if err := errors.Join(err, entries.Close()); err != nil {
		return err
	}
	d.NoteLogEnd(entries)
	return nil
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

func (r *restorer) fillStreams(d *datadir.Dir, in *backup.Reader) error {
	streams, err := streamstore.Open(streamstore.Options{FS: d.Layout.FS, Dir: d.Layout.Path(datadir.StreamDir), Incarnation: r.report.ID, Logger: d.Logger})
	if err != nil {
		return err
	}
	defer streams.Close()
	sink := streams.Import(r.plan.published, r.plan.heads)
	summary, err := in.Finish(sink)
	if err == nil && r.events != nil {
		_, err = r.events.copyTo(sink)
	}
	if err != nil {
		return err
	} else if summary.Checksum != r.report.Source.Checksum {
		return errors.New("it has changed since it was checked")
	}
	return streams.Sync()
}
