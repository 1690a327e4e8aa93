package members

import (
	"maps"
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep"
)

// Address says where a member listens, each as host:port. Either may be unknown, and so empty.
type Address struct {
	Client string `json:"client"`
	Peer   string `json:"peer,omitempty"`
}

// Roster is what a running node knows of its cluster's members: who they are, and where. The two are kept apart:
// Raft alone says who is a member, and an address makes nobody one. Any goroutine may use it.
type Roster struct {
	mu sync.Mutex
	// votes has every member.
	votes     map[lockstep.MemberID]bool
	addresses map[lockstep.MemberID]Address
	changed   chan struct{}
}

// NewRoster returns a roster of voters.
func NewRoster(voters map[lockstep.MemberID]Address) *Roster {
	r := &Roster{votes: map[lockstep.MemberID]bool{}, addresses: map[lockstep.MemberID]Address{}, changed: make(chan struct{})}
	for id, address := range voters {
		r.votes[id], r.addresses[id] = true, address
	}
	return r
}

// SetMembership takes every member, and whether it votes.
func (r *Roster) SetMembership(votes map[lockstep.MemberID]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !maps.Equal(r.votes, votes) {
		r.votes = maps.Clone(votes)
		r.announce()
	}
}

// SetAddress says where an id is found, whether or not it is a member's.
func (r *Roster) SetAddress(id lockstep.MemberID, address Address) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.addresses[id] != address {
		r.addresses[id] = address
		r.announce()
	}
}

func (r *Roster) announce() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// Changed is closed at the next change. Take it before reading the roster.
func (r *Roster) Changed() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changed
}

// Members is in id order.
func (r *Roster) Members() []lockstep.MemberID {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.votes))
}

// Voters is in id order.
func (r *Roster) Voters() []lockstep.MemberID {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.votes)), func(id lockstep.MemberID) bool { return !r.votes[id] })
}

// Standing says whether an id is a member's, and whether that member votes.
func (r *Roster) Standing(id lockstep.MemberID) (member, votes bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	votes, member = r.votes[id]
	return member, votes
}

// Address is zero if none is known.
func (r *Roster) Address(id lockstep.MemberID) Address {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.addresses[id]
}

// Addresses has all that are known, of members and others.
func (r *Roster) Addresses() map[lockstep.MemberID]Address {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.addresses)
}

// ClientAddresses has every member's that is known, sorted.
func (r *Roster) ClientAddresses() (addresses []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := range r.votes {
		if address := r.addresses[id].Client; address != "" {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return addresses
}
