package datadir

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
	"github.com/lockstep-rsm/lockstep/log"
)

// Format makes the directory of one founder, or those of all. It formats none if any is formatted already.
func Format(founders []Options) (err error) {
	var dirs []*Dir
	defer func() {
		for _, d := range dirs {
			err = errors.Join(err, d.Close())
		}
	}()
	for _, o := range founders {
		if err := checkNotRepairing(o.Layout); err != nil {
			return err
		}
		d, formatted, err := lock(o)
		if err != nil {
			return err
		}
		dirs = append(dirs, d)
		if formatted {
			return fmt.Errorf("%s is already formatted, as member %d of cluster %q: %w", o.Layout.Root, d.Identity.Member, d.Identity.Cluster, fs.ErrExist)
		}
	}
	drawn := drawDirectoryIDs(founders)
	for _, d := range dirs {
		if err := d.create(founderIdentity(d.options, drawn[d.options.Member]), drawn); err != nil {
			return err
		}
	}
	return nil
}

// Invitation is what a running cluster tells a member that is to join it.
type Invitation struct {
	Cluster    ids.Cluster
	Founders   []lockstep.MemberID
	Standby    bool
	Quarantine []lockstep.Poison
	// Settings is nil unless a seed has answered.
	Settings *wire.SharedSettings
}

// FormatJoiner makes and locks the directory of an invited member. Claiming the invitation is left to the running
// node, which repeats that after any crash.
func FormatJoiner(o Options, invitation Invitation) (*Dir, error) {
	d, formatted, err := lock(o)
	if err != nil {
		return nil, err
	}
	if formatted {
		err = fmt.Errorf("%s has been formatted while this node waited to join; start it again", o.Layout.Root)
	} else {
		err = d.createJoiner(invitation)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Dir) createJoiner(invitation Invitation) error {
	if err := d.Records().SetQuarantine(invitation.Quarantine); err != nil {
		return err
	}
	if invitation.Settings != nil {
		if err := d.Store.Put(settingsKey, invitation.Settings); err != nil {
			return err
		}
	}
	member, own := d.options.Member, newDirectoryID()
	return d.create(Identity{
		Format: FormatVersion, Cluster: invitation.Cluster.Name, Incarnation: invitation.Cluster.Incarnation, Member: member,
		Founders: invitation.Founders, Directory: own, Joined: ids.Joiner(member, own, invitation.Standby),
	}, nil)
}

// NewClusterName draws a name for a cluster whose config gives none.
func NewClusterName() string { return "lockstep-" + strings.ToLower(rand.Text()[:10]) }

func newDirectoryID() ids.Directory {
	var random [8]byte
	rand.Read(random[:])
	return ids.Directory(binary.LittleEndian.Uint64(random[:]) | 1)
}

func drawDirectoryIDs(all []Options) map[lockstep.MemberID]ids.Directory {
	drawn := map[lockstep.MemberID]ids.Directory{}
	for _, o := range all {
		drawn[o.Member] = newDirectoryID()
	}
	return drawn
}

func founderIdentity(o Options, own ids.Directory) Identity {
	id := Identity{Format: FormatVersion, Cluster: cmp.Or(o.Cluster, NewClusterName()), Member: o.Member, Founders: o.Founders(), Directory: own}
	// The founders agree on the cluster id without talking, and only if they were given the same members.
	sum := sha256.Sum256(fmt.Appendf(nil, "%v %s", id.Founders, id.Cluster))
	id.Incarnation = lockstep.Incarnation(binary.LittleEndian.Uint64(sum[:]) | 1)
	return id
}

func (d *Dir) create(id Identity, together map[lockstep.MemberID]ids.Directory) error {
	if id.Joined == 0 {
		if err := checkNotRepairing(d.Layout); err != nil {
			return err
		}
	}
	d.Identity = id
	if d.Layout.Holds(StreamDir) {
		// They may be on a disk that has outlived the rest, and would be served as the new cluster's own.
		return fmt.Errorf("%s holds the events of an earlier node; check that all of %s is mounted, or move them away: %w", d.Layout.Path(StreamDir), d.Layout.Root, fs.ErrExist)
	}
	if err := log.Create(d.logOptions()); err != nil {
		return err
	}
	return d.finishFormat(together)
}

// finishFormat writes the identity, which makes the directory count as formatted. Directories that are made together
// know each other from the start. One that is made by itself must first be recorded by the other members.
func (d *Dir) finishFormat(together map[lockstep.MemberID]ids.Directory) error {
	if len(together) == 1 {
		together = nil
	}
	if err := members.Format(d.Store, d.Identity.Member, together); err != nil {
		return err
	}
	if err := members.NoteNewDirectory(d.Layout.FS, d.Layout.InStore(AcksFile)); err != nil {
		return err
	}
	if err := d.noteMounts(); err != nil {
		return err
	}
	return d.Store.Put(IdentityKey, d.Identity)
}
