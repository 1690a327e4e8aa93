package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members/gossip"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/store"
)

// ErrUnformatted matches the error of Open for a directory that has no identity and no data.
var ErrUnformatted = errors.New("is not formatted")

// Options say where a directory is, and what a node's config says about whose it is.
type Options struct {
	Layout Layout
	// SegmentBytes is the size of a log segment, or 0 for the log's default.
	SegmentBytes int64
	Logger       *slog.Logger

	// Cluster is empty if the config names none.
	Cluster string
	Member  lockstep.MemberID
	// Listed is the config's list of members, which may be empty.
	Listed []Member
	// Alone is set if nothing in the config hints at other members.
	Alone bool
}

// Member says where a node listens.
type Member struct {
	ID                         lockstep.MemberID
	ClientAddress, PeerAddress string
}

// Founders is the sorted ids of the members with which a format would found the cluster.
func (o Options) Founders() (founders []lockstep.MemberID) {
	if len(o.Listed) == 0 {
		return []lockstep.MemberID{o.Member}
	}
	for _, m := range o.Listed {
		founders = append(founders, m.ID)
	}
	slices.Sort(founders)
	return founders
}

// Dir is a data directory that this process has locked, until Close.
type Dir struct {
	Layout   Layout
	Identity Identity
	Store    *store.Store
	Logger   *slog.Logger

	options Options
}

// Open locks a directory, and checks that it is the member's own. It formats that of a node which is alone, since
// such a node has no peers to mislead.
func Open(o Options) (*Dir, error) {
	if err := finishMove(o.Layout, o.Logger); err != nil {
		return nil, err
	}
	unformatted := fmt.Errorf("%s %w; if the cluster is new, run \"lockstep format\" with this node's config; "+
		"if the node has run before, check that its disk is mounted; and if it is to join, check that it can reach a member", o.Layout.Root, ErrUnformatted)
	if !o.Layout.Holds(StoreDir) {
		if err := cmp.Or(checkLinks(o.Layout), checkNeverStarted(o.Layout)); err != nil {
			return nil, err
		} else if !o.Alone {
			return nil, unformatted
		}
	}
	d, formatted, err := lock(o)
	switch {
	case err != nil:
		return nil, err
	case formatted:
		err = d.checkFormatted()
	case !o.Alone:
		err = unformatted
	default:
		err = d.create(founderIdentity(o, newDirectoryID()), nil)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// checkFormatted refuses a directory that is another's, or lacks one of its volumes.
func (d *Dir) checkFormatted() error {
	if err := cmp.Or(d.Identity.check(d.options), checkMounts(d.Layout, d.Store)); err != nil {
		return err
	}
	return d.noteMounts()
}

// lock makes the store if there is none. The Identity is zero unless the directory is formatted.
func lock(o Options) (d *Dir, formatted bool, err error) {
	if err := cmp.Or(CheckNotRestoring(o.Layout), checkLinks(o.Layout)); err != nil {
		return nil, false, err
	}
	if d, err = openStore(o); err != nil {
		return nil, false, err
	}
	formatted, err = d.Store.Get(IdentityKey, &d.Identity)
	if err == nil && !formatted {
		err = checkNeverStarted(o.Layout)
	}
	if err != nil {
		return nil, false, errors.Join(err, d.Close())
	}
	return d, formatted, nil
}

func openStore(o Options) (*Dir, error) {
	records, err := store.Open(o.Layout.FS, o.Layout.Path(StoreDir), o.Logger)
	if err != nil {
		return nil, err
	}
	return &Dir{Layout: o.Layout, Store: records, Logger: o.Logger, options: o}, nil
}

// checkNeverStarted is for a directory without an identity. It tells an unfinished format from a lost identity, by
// the subdirectories that only a start fills.
func checkNeverStarted(l Layout) error {
	if err := CheckNotRestoring(l); err != nil {
		return err
	}
	if l.Holds(RaftDir) || l.Holds(ImageDir) {
		return disk.Lostf("%s holds a node's data, and its identity in %s is missing; if that has a disk of its own, check that it is mounted", l.Root, l.Path(StoreDir))
	}
	return nil
}

// Records gives the directory's small records.
func (d *Dir) Records() Records { return Records{store: d.Store, root: d.Layout.Root} }

// KnownMembers is those that the config lists, followed by those that the node had heard of when it last ran.
func (d *Dir) KnownMembers() []Member {
	members := slices.Clone(d.options.Listed)
	stored, _ := gossip.Stored(d.Store) // the store has verified what the node wrote
	for _, a := range stored {
		if m := (Member{ID: a.ID, ClientAddress: a.Client, PeerAddress: a.Peer}); !slices.Contains(members, m) {
			members = append(members, m)
		}
	}
	return members
}

// Close unlocks the directory, and returns the store's failure, if any.
func (d *Dir) Close() error { return d.Store.Close() }
