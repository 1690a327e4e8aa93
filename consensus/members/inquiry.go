package members

import (
	"cmp"
	"context"
	"sync"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Raft says nothing to a node that is not in it. Such a node inquires, of any member, where it stands: that
// is how it learns that it is invited or removed, and how a new directory claims its invitation.
// It is the only call that a guest can make.
var inquiryCall = peer.Method[inquiry, Standing]{Name: "inquiry", MaxBytes: 4 << 20}

type inquiry struct {
	// ClusterID is 0 if the node has no directory of this cluster's. Its replica id then means nothing.
	ClusterID lockstep.Incarnation
	// Claim is set by a node that runs on a joiner's directory, and says where it listens.
	Claim *Address
}

// Standing is a member's answer to an inquiry.
type Standing struct {
	// From and Directory are the answering member's. Leads says that it takes itself for the leader.
	From      ids.Replica
	Directory ids.Directory
	Leads     bool
	// History is higher after each restore, and 0 until the member's service has reached the present one.
	History lockstep.Incarnation
	// Changed is that of the membership by which it answers. Positions compare only within a history.
	Changed lockstep.Position
	// Removed says that the replica which asks will never take part again.
	Removed bool
	// Invitation is the one that is open for its member, or 0.
	Invitation ids.Replica

	// The rest is what a joiner needs. It is left out unless the asker is invited, or is in.
	Incarnation lockstep.Incarnation
	Founders    []lockstep.MemberID
	Quarantine  []lockstep.Poison
	Addresses   map[lockstep.MemberID]Address
}

func (m *Members) answerInquiry(_ context.Context, from ids.Replica, q inquiry) (Standing, error) {
	c, membership, asker := m.config, m.membership(), from
	if q.ClusterID == 0 || q.ClusterID != c.Cluster.Incarnation {
		asker = 0
	}
	s := Standing{
		From: c.Replica, Directory: c.Directory, Leads: m.raft.LeaderInTouch() == c.Replica,
		Changed: membership.Changed, Removed: membership.Removed[asker],
	}
	_, s.Invitation = membership.Of(from.Member())
	if c.History != nil {
		s.History = c.History()
	}
	if s.Invitation != 0 || membership.Has(asker) {
		s.Incarnation, s.Founders, s.Quarantine = c.Cluster.Incarnation, c.Founders, c.Quarantine
		s.Addresses = map[lockstep.MemberID]Address{}
		for _, id := range c.Roster.Members() {
			s.Addresses[id] = c.Roster.Address(id)
		}
	}
	switch {
	case s.Invitation == 0 || asker.IsFounder() || asker.IsInvitation() || membership.Has(asker) || s.Removed:
	case asker.IsStandby() != s.Invitation.IsStandby():
		// It was made for an invitation that has been withdrawn. Only the leader is sure that it was never added.
		s.Removed = s.Leads
	case q.Claim != nil:
		return s, m.claims.add(s.Invitation, asker, *q.Claim)
	}
	return s, nil
}

// Contact is a peer address at which a member may be.
type Contact struct {
	Member  lockstep.MemberID
	Address string
}

// Inquire asks each contact, for a node that has not started. It returns the best-informed
// answer that has come when all have been tried, or the leader has answered, or the context ends.
// A node that knows no cluster id gives 0. It is then also answered by members that are left over from before a
// restore, and even by a leader of those. So it hears all, and goes by the latest history.
func Inquire(ctx context.Context, network Network, clusterID lockstep.Incarnation, contacts []Contact) (best Standing, answered bool) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	blank, answers := clusterID == 0, make(chan Standing, len(contacts))
	for _, to := range contacts {
		asking.Go(func() { answers <- inquire(ctx, network, to, inquiry{ClusterID: clusterID}) })
	}
	for range contacts {
		select {
		case s := <-answers:
			order := cmp.Compare(s.Changed, best.Changed)
			if blank {
				order = cmp.Or(cmp.Compare(s.History, best.History), order)
			}
			if s.From != 0 && (!answered || order > 0) {
				best, answered = s, true
			}
			if s.Leads && order >= 0 && !blank {
				return best, answered
			}
		case <-ctx.Done():
			return best, answered
		}
	}
	return best, answered
}

// inquire returns a zero Standing if there is no answer.
func inquire(ctx context.Context, network Network, to Contact, q inquiry) Standing {
	s, err := inquiryCall.Call(ctx, network.DialAsGuest(to.Address), to.Member, q)
	if err != nil {
		return Standing{}
	}
	return s
}
