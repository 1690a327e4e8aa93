package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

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
