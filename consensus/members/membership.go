package members

import (
	"maps"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Membership is who is in Raft, by the entries that a node knows to be committed. It is never changed in place.
type Membership struct {
	// Changed is the position of the latest change.
	Changed lockstep.Position
	// Votes has every replica and invitation, and whether it votes. A member has one of each at most.
	Votes   map[ids.Replica]bool
	Removed map[ids.Replica]bool
}

// FoundedBy returns the membership of a cluster that has just been formatted.
func FoundedBy(founders []lockstep.MemberID) Membership {
	m := Membership{Votes: map[ids.Replica]bool{}, Removed: map[ids.Replica]bool{}}
	for _, member := range founders {
		m.Votes[ids.Replica(member)] = true
	}
	return m
}

// Of returns a member's replica and its invitation. Either may be 0.
func (m Membership) Of(member lockstep.MemberID) (replica, invitation ids.Replica) {
	for r := range m.Votes {
		switch {
		case r.Member() != member:
		case r.IsInvitation():
			invitation = r
		default:
			replica = r
		}
	}
	return replica, invitation
}

// Has reports whether a replica is in.
func (m Membership) Has(r ids.Replica) bool {
	_, in := m.Votes[r]
	return in
}

// Voters counts them.
func (m Membership) Voters() (count int) {
	for _, votes := range m.Votes {
		if votes {
			count++
		}
	}
	return count
}

// IsOnlyVoter reports whether a replica votes, and no other does.
func (m Membership) IsOnlyVoter(r ids.Replica) bool { return m.Votes[r] && m.Voters() == 1 }

// Others returns the replicas of all members but one, in order. It leaves out invitations.
func (m Membership) Others(self lockstep.MemberID) []ids.Replica {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.Votes)), func(r ids.Replica) bool { return r.IsInvitation() || r.Member() == self })
}

// byMember has each member and whether it votes, as a replica sees them. That replica's own member is always in.
func (m Membership) byMember(self ids.Replica) map[lockstep.MemberID]bool {
	// A joiner replays earlier memberships, in which its member may have had another replica.
	votes := map[lockstep.MemberID]bool{self.Member(): m.Votes[self]}
	for _, r := range m.Others(self.Member()) {
		votes[r.Member()] = m.Votes[r]
	}
	return votes
}

// removedMembers has, in order, those that have had a replica or an invitation, and have neither now.
func (m Membership) removedMembers() (members []lockstep.MemberID) {
	for r := range m.Removed {
		if replica, invitation := m.Of(r.Member()); replica == 0 && invitation == 0 {
			members = append(members, r.Member())
		}
	}
	slices.Sort(members)
	return slices.Compact(members)
}

// Step is one kind of change.
type Step int

// The steps. An invitation is added as any other non-voter is.
const (
	AddNonVoter Step = iota + 1
	Promote
	Remove
)

// Change is a log entry that changes the membership.
type Change struct {
	Step    Step
	Replica ids.Replica
	// Planned is the Changed of the membership for which it was proposed.
	Planned lockstep.Position
	// Founding marks the entries with which a log begins. They always count.
	Founding bool
}

// After returns the membership once a change has been committed at a position. A change that does not fit is ignored.
func (m Membership) After(position lockstep.Position, c Change) Membership {
	r := c.Replica
	switch {
	case position <= m.Changed:
		return m
	case c.Founding:
	case c.Planned != m.Changed,
		c.Step != Remove && (m.Removed[r] || m.Votes[r]),
		c.Step == AddNonVoter && m.Has(r),
		c.Step == Remove && m.IsOnlyVoter(r):
		return m
	}
	next := Membership{Changed: position, Votes: maps.Clone(m.Votes), Removed: maps.Clone(m.Removed)}
	if c.Step == Remove {
		delete(next.Votes, r)
		next.Removed[r] = true
	} else {
		next.Votes[r] = c.Step == Promote
	}
	return next
}
