package datadir

import (
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/members/gossip"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/log"
)

// Damaged is a directory on which a node has failed to start. This process has locked it, until Close.
type Damaged struct {
	// Identity has only the Directory, which is from the log, if the store is lost.
	Identity Identity
	// Request proves whose directory it is.
	Request members.RepairRequest
	// Known is as in Dir.KnownMembers.
	Known []Member
	// Indispensable says that, as far as the store and the config know, the other voters are too few to be a majority.
	Indispensable bool

	options Options
	unlock  func() error
}

// OpenDamaged refuses a directory that is not the member's to repair: one that has diverged, has been banned, or does
// not show whose it is.
func OpenDamaged(o Options) (*Damaged, error) {
	if o.Layout.exists(evidenceDir) {
		return nil, errors.New("it has also diverged")
	}
	dir, err := Open(o)
	if errors.Is(err, disk.ErrDamaged) {
		return openWithoutStore(o)
	} else if err != nil {
		return nil, err
	}
	request, err := members.NewRepairRequest(dir.Store, dir.Identity.Directory, o.Layout.Root)
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return &Damaged{
		Identity: dir.Identity, Request: request, Known: dir.KnownMembers(), Indispensable: dir.isIndispensable(), options: o, unlock: dir.Close,
	}, nil
}

func (d *Dir) isIndispensable() bool {
	view, _ := gossip.StoredView(d.Store) // the store has verified what the node wrote
	voters := 0
	for _, m := range view.Members {
		if m.Voter {
			voters++
		}
	}
	for _, m := range d.options.Listed {
		if view.Member(m.ID).ID == 0 {
			voters++ // the view may lack a member that has never announced itself
		}
	}
	return view.Member(d.options.Member).Voter && voters <= 2
}

func openWithoutStore(o Options) (*Damaged, error) {
	l := o.Layout
	owner, err := log.Owner(l.FS, l.Path(LogDir))
	if err != nil {
		return nil, err
	} else if owner == 0 {
		return nil, fmt.Errorf("nothing in %s shows whose directory it is", l.Root)
	}
	unlock, err := disk.Lock(l.FS, l.Path(StoreDir))
	if err != nil {
		return nil, err
	}
	request, err := members.NewStorelessRepairRequest(l.FS, l.InStore(AcksFile), owner)
	if err != nil {
		return nil, errors.Join(err, unlock())
	}
	return &Damaged{Identity: Identity{Directory: owner}, Request: request, Known: o.Listed, options: o, unlock: unlock}, nil
}

// SetStreamsAside stores r, and moves the streams, which the next start then fetches from the other members.
func (d *Damaged) SetStreamsAside(r Repairs) error {
	r.Moving = newMove(disk.DamagedPrefix, StreamDir)
	return r.move(d.options.Layout, d.options.Logger)
}

// Close unlocks the directory.
func (d *Damaged) Close() error { return d.unlock() }
