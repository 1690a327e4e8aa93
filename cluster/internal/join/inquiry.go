package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/internal/locate"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// inquiryTimeout is the most that peers which do not answer can hold up a start.
	inquiryTimeout = time.Second
	// A node that waits for an invitation asks every invitationPoll, and says so every invitationReminder.
	invitationPoll, invitationReminder = 200 * time.Millisecond, 30 * time.Second
	// replacementWait is how long a node waits for the leader to remove its directory, once that has been asked for;
	// and, if it has no directory to start on, for peers that are slow.
	replacementWait = 10 * time.Second
)

// inquiry asks the running members whether this one is invited.
type inquiry struct {
	options Options
	// identity is zero unless the directory is formatted. One that is not is either empty, or has lost its identity.
	identity         datadir.Identity
	formatted, empty bool
	// unused is set if the directory has never taken part in a cluster. That is also true of a new member's which was
	// formatted by mistake, and so has a cluster id that nobody shares.
	unused bool
	known  []datadir.Member
	// removed has the members that had been removed when the directory last ran.
	removed []lockstep.MemberID
	// repairing is set if a repair has emptied the directory, which then belongs to the cluster of that name.
	repairing *datadir.Rebuild
	// seedAnswer is the best of the seeds' latest answers, or nil.
	seedAnswer *wire.PeerLocation
}

// newInquiry takes a nil directory if that could not be opened.
func newInquiry(o Options, dir *datadir.Dir, empty bool) *inquiry {
	if dir == nil {
		return &inquiry{options: o, empty: empty, unused: true, known: o.Dir.Listed}
	}
	confirmed, err := members.IsConfirmed(dir.Store)
	unused := err == nil && !confirmed && dir.Identity.Joined == 0 && dir.Identity.Inherited == 0
	removed, _ := members.StoredRemovals(dir.Store) // the start meets the same error
	return &inquiry{options: o, identity: dir.Identity, formatted: true, unused: unused, known: dir.KnownMembers(), removed: removed}
}

// resumeRepair takes up a repair that a crash has interrupted. The directory is nil if it could not be opened.
func (q *inquiry) resumeRepair(dir *datadir.Dir) error {
	if dir != nil {
		return dir.EndRebuild()
	}
	record, err := datadir.ReadRepairs(q.options.Dir.Layout)
	if record.IsMoved() {
		q.repairing, q.known = record.Rebuild, slices.Concat(q.known, record.Rebuild.Members)
	}
	return err
}

// awaitInvitation returns the members' last answer. Without an invitation, the directory is to be used as it is.
// One that is empty waits to be invited, but only if there is a cluster to do that.
func (q *inquiry) awaitInvitation(ctx context.Context) (_ members.Standing, invited bool, _ error) {
	o, logger := q.options, q.options.Dir.Logger
	keys, err := o.LoadKeys()
	if err != nil {
		return members.Standing{}, false, err
	}
	if keys != nil {
		keys.RefuseRemoved(func(id lockstep.MemberID) bool { return slices.Contains(q.removed, id) })
	}
	self := transport.Config{
		Cluster: ids.Cluster{Name: q.clusterName()}, Member: o.Dir.Member, Joined: q.identity.Joined,
		Dial: o.DialPeer, Keys: keys, Logger: logger,
	}
	if !q.unused {
		self.Cluster.Incarnation = q.identity.Incarnation
	}
	seeds := o.Seeds(self.Cluster, keys)
	defer seeds.Source.Close()
	var remindedAt, missedAt time.Time
	var latest lockstep.Incarnation
	for begun := time.Now(); ; {
		contacts, seedErr := q.contacts(ctx, seeds)
		self.Cluster.Name = q.clusterName()
		asking, cancel := context.WithTimeout(ctx, inquiryTimeout)
		s, answered := transport.Inquire(asking, self, contacts)
		slow := !answered && asking.Err() != nil
		cancel()
		// Seeds forbid a member's certificate only if the member has been removed, and until it is invited again.
		uninvited := keys != nil && errors.Is(seedErr, locate.ErrForbidden)
		latest = max(latest, s.History)
		if q.unused && s.History < latest {
			s = members.Standing{} // only members from before a restore have answered this time
		}
		switch {
		case s.Invitation != 0 && (s.Removed || q.unused):
			return s, true, nil
		case (s.Invitation.Replaces(self.Replica()) || (slow && !q.formatted)) && time.Since(begun) < replacementWait:
		case q.repairing != nil:
			if err := o.checkRepairWait(begun, "no member that knows of its invitation answers"); err != nil {
				return s, false, fmt.Errorf("this member's damaged files (%s) are set aside, and its repair is unfinished, since %w", q.repairing.Cause, err)
			}
			if time.Since(remindedAt) > invitationReminder {
				if err := o.Waiting(q.clusterName()); err != nil {
					return s, false, err
				}
				remindedAt = time.Now()
				logger.Warn("this member's damaged files are set aside, and it waits for a member that knows of its invitation", "error", q.repairing.Cause)
				seeds.Source.Refresh()
			}
		case !q.empty:
			return s, false, ctx.Err()
		case !answered && len(o.Dir.Listed) == 0 && o.HasSeeds && (uninvited || !errors.Is(seedErr, locate.ErrRefused)):
			// This node can be no founder, so there is nothing for it to do but wait.
			if time.Since(missedAt) > invitationReminder {
				if err := o.Waiting(q.clusterName()); err != nil {
					return s, false, err
				}
				missedAt = time.Now()
				logger.Warn("the data directory is empty, and no seed answers or leads to a member that does, so this node waits", "error", fmt.Sprint(seedErr))
			}
			seeds.Source.Refresh()
		case !answered && remindedAt.IsZero():
			return s, false, cmp.Or(ctx.Err(), seedErr)
		case time.Since(remindedAt) > invitationReminder:
			if err := o.Waiting(q.clusterName()); err != nil {
				return s, false, err
			}
			remindedAt = time.Now()
			logger.Warn(fmt.Sprintf(`the data directory is empty, and the cluster runs, so this node waits for "lockstep member add %d" `+
				`or "lockstep member replace %[1]d"; if it should have its data, check that its disk is mounted`, o.Dir.Member), "dir", o.Dir.Layout.Root)
		}
		select {
		case <-ctx.Done():
			return s, false, fmt.Errorf("waiting for an invitation: %w", ctx.Err())
		case <-time.After(invitationPoll):
		}
	}
}

// contacts is every address at which a node that has not started may find a member, since any of the config, the store
// and the seeds may be the one that is out of date. The error is about the seeds.
func (q *inquiry) contacts(ctx context.Context, seeds locate.Seeds) (contacts []members.Contact, _ error) {
	add := func(id lockstep.MemberID, address string) {
		if contact := (members.Contact{Member: id, Address: address}); id != q.options.Dir.Member && address != "" && !slices.Contains(contacts, contact) {
			contacts = append(contacts, contact)
		}
	}
	for _, m := range q.known {
		add(m.ID, m.PeerAddress)
	}
	if !q.options.HasSeeds {
		return contacts, nil
	}
	ctx, cancel := context.WithTimeout(ctx, inquiryTimeout)
	defer cancel()
	answers, err := seeds.Locate(ctx)
	if len(answers) > 0 {
		q.seedAnswer = &answers[0]
	}
	for _, answer := range answers {
		for _, peer := range answer.Peers {
			add(peer.ID, peer.Peer)
		}
	}
	return contacts, err
}

// clusterName is empty for a new node whose config has none, until a seed has answered.
func (q *inquiry) clusterName() string {
	if q.repairing != nil {
		return q.repairing.Cluster
	}
	if name := cmp.Or(q.identity.Cluster, q.options.Dir.Cluster); name != "" || q.seedAnswer == nil {
		return name
	}
	return q.seedAnswer.View.Cluster
}
