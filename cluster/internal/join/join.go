// Package join decides, before a node starts, whether it runs on the directory that it has, or on a new one because
// the cluster has invited its member. A node whose directory is damaged asks for that invitation itself.
package join

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/internal/locate"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

// Options say where a node's directory is, and how the node reaches the other members.
type Options struct {
	Dir datadir.Options
	// LoadKeys returns nil keys without TLS.
	LoadKeys func() (*pki.Keys, error)
	DialPeer func(ctx context.Context, address string) (net.Conn, error)
	// Seeds returns the node's way to ask for a cluster, whose Source is then closed here. It is used only if HasSeeds is set.
	Seeds    func(ids.Cluster, *pki.Keys) locate.Seeds
	HasSeeds bool
	// Waiting is called, perhaps several times, when a node with an empty directory finds that it must wait. The
	// cluster's name is empty if neither the config nor a seed has given it. An error ends the wait.
	Waiting func(cluster string) error
	// RepairWait bounds each wait of a repair for the other members. With 0 only the context does.
	RepairWait time.Duration
}

// checkRepairWait fails once a wait that began at a time has lasted too long. The reason is worded to follow "since".
func (o Options) checkRepairWait(begun time.Time, reason string) error {
	if o.RepairWait == 0 || time.Since(begun) < o.RepairWait {
		return nil
	}
	return fmt.Errorf("%s (it has waited for %v); the next start tries again", reason, o.RepairWait)
}

// Open opens a node's directory, or makes it a new one if the cluster has invited the member. It also returns the
// members' addresses, if one of them has answered.
//
// It sets aside only what can never be used again: a directory whose replica has been removed, which is for good
// and so true even if a member that lags says it; one that has lost its identity; and one that was formatted and
// has never taken part. An answer that is out of date can therefore cost no more than a wait.
// The new directory votes only once the leader has added and promoted it.
func Open(ctx context.Context, o Options) (*datadir.Dir, map[lockstep.MemberID]members.Address, error) {
	dir, openErr := datadir.Open(o.Dir)
	empty := errors.Is(openErr, datadir.ErrUnformatted)
	if o.Dir.Alone || (openErr != nil && !empty && !errors.Is(openErr, disk.ErrLost)) {
		return dir, nil, openErr
	}
	q := newInquiry(o, dir, empty)
	var standing members.Standing
	invited, err := false, q.resumeRepair(dir)
	if err == nil {
		standing, invited, err = q.awaitInvitation(ctx)
	}
	if err == nil && !invited {
		return dir, standing.Addresses, openErr
	}
	if dir != nil {
		err = errors.Join(err, dir.Close())
	}
	if err != nil {
		return nil, nil, errors.Join(openErr, err)
	}
	if !empty || datadir.HasLeftovers(o.Dir.Layout) {
		if err := datadir.SetAside(o.Dir.Layout, o.Dir.Logger); err != nil {
			return nil, nil, err
		}
	}
	invitation := datadir.Invitation{
		Cluster:  ids.Cluster{Name: q.clusterName(), Incarnation: standing.Incarnation},
		Founders: standing.Founders, Standby: standing.Invitation.IsStandby(), Quarantine: standing.Quarantine,
	}
	if q.seedAnswer != nil {
		invitation.Settings = &q.seedAnswer.Settings
	}
	if dir, err = datadir.FormatJoiner(o.Dir, invitation); err != nil {
		return nil, nil, err
	}
	if err := dir.EndRebuild(); err != nil {
		return nil, nil, errors.Join(err, dir.Close())
	}
	o.Dir.Logger.Info("this node is invited, and joins the cluster")
	return dir, standing.Addresses, nil
}
