package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
)

const (
	labelName       = "lockstep-archive"
	historiesFolder = "histories"
)

// Archive is a store that holds an archive, or is to. Any goroutine may use it.
type Archive struct {
	Location Location
	// Cluster is the name in the label. Only Open sets it.
	Cluster string
	store   Store
}

// label says whose an archive is. Two clusters may have one name, so it has the incarnation that began the archive too.
type label struct {
	Cluster string               `json:"cluster"`
	First   lockstep.Incarnation `json:"first"`
}

// Connect is for a writer. It touches no file and no network.
func Connect(files vfs.FS, location string) (*Archive, error) {
	l := ParseLocation(location)
	store, err := l.connect(files)
	if err != nil {
		return nil, err
	}
	return &Archive{Location: l, store: store}, nil
}

// Open is for a reader. It refuses the archive of any cluster but the one named, unless that name is empty.
func Open(ctx context.Context, files vfs.FS, location, cluster string) (*Archive, error) {
	a, err := Connect(files, location)
	if err != nil {
		return nil, err
	}
	l, err := a.label(ctx)
	if err == nil && cluster != "" && l.Cluster != cluster {
		err = fmt.Errorf("%w: %s is that of cluster %+q, and not of %+q", ErrForeign, a.Location, l.Cluster, cluster)
	}
	if err != nil {
		a.Close()
		return nil, err
	}
	a.Cluster = l.Cluster
	return a, nil
}

// Close ends idle connections.
func (a *Archive) Close() { a.store.Close() }

var errNoArchive = errors.New("holds no archive")

func (a *Archive) label(ctx context.Context) (l label, err error) {
	_, err = readHeader(ctx, a, labelName, &l)
	if !errors.Is(err, fs.ErrNotExist) {
		return l, err
	}
	if found, listErr := a.incarnations(ctx); listErr != nil {
		return l, listErr
	} else if len(found) > 0 {
		// A writer may have begun it since.
		_, err = readHeader(ctx, a, labelName, &l)
		return l, err
	}
	return l, fmt.Errorf("%s %w", a.Location, errNoArchive)
}

// Admit makes sure that a cluster may add a history: the archive is new, or is that cluster's or its parent's.
func (a *Archive) Admit(ctx context.Context, cluster string, h lockstep.History) error {
	l, err := a.label(ctx)
	if errors.Is(err, errNoArchive) {
		if err := createHeader(ctx, a, labelName, &label{Cluster: cluster, First: h.Incarnation}); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		l, err = a.label(ctx)
	}
	if err != nil {
		return err
	}
	found, err := a.incarnations(ctx)
	related := func(i lockstep.Incarnation) bool { return i == h.Incarnation || i == h.Parent }
	switch {
	case err != nil:
		return err
	case l.Cluster != cluster:
		return fmt.Errorf("%w: %s is that of cluster %+q, and this is %+q", ErrForeign, a.Location, l.Cluster, cluster)
	case !slices.ContainsFunc(append(found, l.First), related):
		return fmt.Errorf("%w: %s is that of another cluster named %+q, with the history %016x; this one has %016x, which does not go on from any there",
			ErrForeign, a.Location, l.Cluster, l.First, h.Incarnation)
	}
	// Members that write at once rely on this, and some servers ignore the condition.
	if err := createHeader(ctx, a, labelName, &l); err == nil {
		return fmt.Errorf("%s overwrites an object in spite of If-None-Match, so members could undo each other's writes; use a server that honours it", a.Location)
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// incarnations is oldest first.
func (a *Archive) incarnations(ctx context.Context) (found []lockstep.Incarnation, _ error) {
	names, err := a.store.List(ctx, historiesFolder)
	for _, name := range names {
		var i lockstep.Incarnation
		if i.UnmarshalText([]byte(name)) == nil {
			found = append(found, i)
		}
	}
	return found, a.explain("listing", historiesFolder, err)
}

// Histories returns those that hold anything, oldest first.
func (a *Archive) Histories(ctx context.Context) (histories []*History, _ error) {
	found, err := a.incarnations(ctx)
	if err != nil {
		return nil, err
	}
	for _, i := range found {
		h, err := a.History(ctx, i)
		if err == nil {
			histories = append(histories, h)
		} else if !errors.Is(err, ErrNoHistory) {
			return nil, err
		}
	}
	return histories, nil
}

// Choose returns the history that the location names, or else the one that the cluster was in at a time, or now if that is zero.
func (a *Archive) Choose(ctx context.Context, at time.Time) (*History, error) {
	if a.Location.History != 0 {
		return a.History(ctx, a.Location.History)
	}
	histories, err := a.Histories(ctx)
	if err != nil {
		return nil, err
	} else if len(histories) == 0 {
		return nil, fmt.Errorf("%s has no entries yet", a.Location)
	}
	chosen := 0
	for i, h := range histories {
		if at.IsZero() || !h.Began().After(at) {
			chosen = i
		}
	}
	h := histories[chosen]
	for _, earlier := range histories[:chosen] {
		if end := earlier.End.To.When(); end.After(h.Began()) && !end.Before(at) {
			return nil, fmt.Errorf("%s has two histories that went on side by side, %016x and %016x; name one, as in %s#%016x",
				a.Location, earlier.Incarnation, h.Incarnation, a.Location, h.Incarnation)
		}
	}
	// A restore may have brought entries that the parent never got to archive.
	for _, later := range histories[chosen+1:] {
		if later.Parent == h.Incarnation && later.After > h.End.To.Position && at.After(h.End.To.When()) && !at.Before(later.Start.When()) {
			return later, nil
		}
	}
	return h, nil
}
