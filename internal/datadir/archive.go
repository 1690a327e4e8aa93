package datadir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// Selection is what a reader needs of its source. An archive is opened for no more than that. The zero value is everything.
type Selection struct {
	// Cluster, unless empty, is the name that the source's cluster must have.
	Cluster string
	// To and Until, unless zero, are the last entry and the last cluster time. Until also chooses among an archive's histories.
	To    lockstep.Position
	Until time.Time
	// The view starts at the newest image that is not after From. With FromLatest instead, that is the newest before the last entry.
	From       lockstep.Position
	FromLatest bool
	// Since, unless zero, stands in for both: the view has every entry from that cluster time on.
	Since time.Time
}

// OpenSource is OpenView for a data directory, a backup or an archive. The context bounds all use of the view.
func OpenSource(ctx context.Context, files vfs.FS, path string, s Selection) (*View, error) {
	if !archive.Exists(files, path) {
		v, err := OpenView(files, path)
		if err == nil && s.Cluster != "" && v.Identity.Cluster != s.Cluster {
			return nil, errors.Join(fmt.Errorf("%s is of cluster %+q, and not of %+q", path, v.Identity.Cluster, s.Cluster), v.Close())
		}
		return v, err
	}
	a, err := archive.Open(ctx, files, path, s.Cluster)
	if err != nil {
		return nil, err
	}
	v, err := viewArchive(ctx, a, s)
	if err != nil {
		a.Close()
	}
	return v, err
}

func viewArchive(ctx context.Context, a *archive.Archive, s Selection) (*View, error) {
	h, err := a.Choose(ctx, s.Until)
	if err != nil {
		return nil, err
	}
	end, err := h.Locate(ctx, s.To, s.Until)
	if err != nil {
		return nil, err
	}
	// A reader that stops at a time must see the entry that is too late.
	needed := end.Position + 1
	if end.Position == s.To {
		needed = s.To
	}
	last, err := h.SegmentOf(ctx, needed)
	if err != nil {
		return nil, err
	}
	lookahead, err := h.SegmentOf(ctx, end.Position+recordedWithin)
	if errors.Is(err, archive.ErrDamaged) {
		lookahead = last
	} else if err != nil {
		return nil, err
	}
	positions, err := h.Images(ctx)
	if err != nil {
		return nil, err
	}
	if !s.Since.IsZero() {
		before, err := h.Locate(ctx, 0, s.Since.Add(-1))
		if err != nil && h.Parent != 0 {
			return nil, fmt.Errorf("%w; it began at %s, so read what came before apart from it", err, h.Began().Format(time.RFC3339Nano))
		} else if err != nil {
			return nil, err
		}
		s.From = before.Position
	} else if s.FromLatest {
		s.From = max(end.Position, 1) - 1
	}
	from := archive.NewestThrough(positions, min(s.From, end.Position))
	images := &archivedImages{ctx: ctx, history: h}
	for _, position := range slices.Backward(positions) {
		if position >= max(from, 1) && position <= end.Position {
			image, err := h.Image(ctx, position)
			if err != nil {
				return nil, err
			}
			images.list = append(images.list, snapshot.Image(image))
		}
	}
	var warnings []string
	if h.Parent != 0 && from <= h.After && !s.FromLatest {
		warnings = append(warnings, fmt.Sprintf("history %016x begins after position %d; whatever the cluster had done beyond that, and then dropped, is in %s#%016x",
			h.Incarnation, h.After, a.Location, h.Parent))
	}
	reader := h.NewLogReader(ctx, lookahead)
	return &View{
		Path: a.Location.String(), Archived: true, Warnings: warnings, Quarantine: last.Quarantine, Images: images, Voters: last.Voters,
		Identity: Identity{Format: FormatVersion, Cluster: h.Cluster, Incarnation: h.ClusterID, Member: last.Member},
		First:    from + 1, Committed: last.To.Position, Last: last.To.Position, Lookahead: lookahead.To.Position, copied: reader.Read,
		unlock: func() error {
			reader.Close()
			a.Close()
			return nil
		},
	}, nil
}

// recordedWithin is more entries than a leader has between one and the record of its output.
const recordedWithin = 256

type archivedImages struct {
	ctx     context.Context
	history *archive.History
	list    []snapshot.Image
}

func (a *archivedImages) List() []snapshot.Image { return a.list }

func (a *archivedImages) Path(position lockstep.Position) string {
	return a.history.ImagePath(position)
}

func (a *archivedImages) Open(position lockstep.Position) (io.ReadCloser, error) {
	if position == 0 {
		return nil, fs.ErrNotExist
	}
	return a.history.OpenImage(a.ctx, position)
}

// Verify leaves it to Open, which verifies as it reads, so that an image is not fetched once more.
func (*archivedImages) Verify(snapshot.Image) error { return nil }
