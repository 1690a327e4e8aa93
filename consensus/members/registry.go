package members

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

var (
	errUnconfirmed = errors.New("a data directory is not confirmed yet")
	errOutsider    = errors.New("the peer is not a member, or not any more")
	errDataLost    = errors.New("one of the two has lost its data")
	errForked      = errors.New("the histories of the two have forked")
)

// Identity says whose a data directory is.
type Identity struct {
	Replica   ids.Replica
	Directory ids.Directory
	// Founders are the members with which the cluster was formatted.
	Founders []lockstep.MemberID
	// Path names the directory in errors.
	Path string
}

// Registry decides, for one run, whom a member talks to and whether it may talk at all. It is pure.
//
// On each connection the end that has dialled sends its Handshake first. Each end gives the other's to Hear. The end
// that was dialled then sends a fresh one of its own, which can already vouch for the other. Each end finishes with Decide.
type Registry struct {
	// Record is as it is stored. No method changes it: the caller stores the next one, and then sets it here,
	// so that no handshake says more than the disk does.
	Record Record

	self Identity
	// otherFounders is empty unless this member is a founder.
	otherFounders []ids.Replica
	// recordedBy has the founders that have recorded this directory.
	recordedBy map[ids.Replica]bool
	// introduced has the peers that know of this run, and know the directory as confirmed.
	introduced map[ids.Replica]bool
	// mismatched has the peers whose record of this member is of another directory, or of a later run.
	mismatched map[ids.Replica]bool
	warned     map[ids.Replica]bool
}

// NewRegistry takes the record of the last run.
func NewRegistry(self Identity, stored Record) *Registry {
	r := &Registry{
		Record: stored, self: self,
		recordedBy: map[ids.Replica]bool{}, introduced: map[ids.Replica]bool{}, mismatched: map[ids.Replica]bool{}, warned: map[ids.Replica]bool{},
	}
	for _, founder := range self.Founders {
		if founder != self.Replica.Member() && self.Replica.IsFounder() {
			r.otherFounders = append(r.otherFounders, ids.Replica(founder))
		}
	}
	return r
}

// Begin returns the record of a new run, which must be stored before any handshake. The tag is a random number.
func (r *Registry) Begin(tag uint64, doubt DoubtReason) Record {
	next := r.Record
	next.KeepsNote, next.Doubt = true, doubt
	copy(next.Tags[1:], next.Tags[:])
	next.Run, next.Tags[0] = next.Run+1, tag
	next.Confirmed = next.Confirmed || len(r.otherFounders) == 0
	return next
}

// Handshake returns what this member says to a peer.
func (r *Registry) Handshake(peer ids.Replica, m Membership, l Log, history History) Handshake {
	return Handshake{
		Directory: r.self.Directory, Confirmed: r.Record.Confirmed, Changed: m.Changed,
		Run: r.Record.Run, Tags: r.Record.Tags, You: r.Record.Peers[peer],
		Term: l.State().Term, Committed: lastCommitted(l), History: history,
	}
}

// Meeting is one end's view of a new connection.
type Meeting struct {
	Peer ids.Replica
	// Dialled says that this end has.
	Dialled bool
	// Mine is this end's latest handshake.
	Mine, Theirs Handshake
	Membership   Membership
	// Leader is the one with which this member is in touch, or 0.
	Leader ids.Replica
	// HoldsChange says that this member's log has a change of members at Theirs.Changed, committed or not.
	HoldsChange bool

	// Hear sets these, for Decide.
	ofMe, ofThem verdict
}

// Decision is what the caller must do about a handshake. The zero value lets the connection go on.
type Decision struct {
	// Refusal, if set, ends the connection.
	Refusal error
	// Store, if set, is the next record. The connection goes on only once it is stored.
	Store *Record
	// Ban, if set, stops this member for good. Stop only ends its run.
	Ban  *Ban
	Stop error
	// Warn asks to tell the operator that the peer has lost its data. It is set once for each peer.
	Warn bool
}

// Hear judges a peer's handshake and, if the two ends agree, records what is new in it.
func (r *Registry) Hear(m *Meeting) Decision {
	known := r.Record.Peers[m.Peer]
	m.ofMe, m.ofThem = m.Theirs.You.judge(m.Mine), known.judge(m.Theirs)
	switch {
	case r.hasMissedOwnChange(m):
		proof := fmt.Sprintf("member %d knows of a change of members at position %d", m.Peer.Member(), m.Theirs.Changed)
		return Decision{Refusal: errDataLost, Ban: &Ban{Proof: proof}}
	case !m.admitsPeer():
		return Decision{Refusal: errOutsider}
	case m.ofMe != genuine || m.ofThem != genuine:
		return Decision{} // Decide refuses it, once the peer has what it needs to reach the same verdicts
	}
	if you := m.Theirs.You; you.Directory == r.self.Directory {
		if slices.Contains(r.otherFounders, m.Peer) {
			r.recordedBy[m.Peer] = true
		}
		if you.Confirmed && you.Run == r.Record.Run {
			r.introduced[m.Peer] = true
		}
	}
	confirms := !r.Record.Confirmed && len(r.recordedBy) > len(r.otherFounders)/2
	if known.after(m.Theirs) == known && !confirms {
		return Decision{}
	}
	next := r.Record
	next.Peers = next.clonePeers()
	next.Peers[m.Peer], next.Confirmed = known.after(m.Theirs), next.Confirmed || confirms
	return Decision{Store: &next}
}

// admitsPeer listens to an unknown replica only if this member may have missed its joining: the other knows of later
// changes, and no other leader is in touch. A directory that has lost its data may take itself for the leader of a
// cluster of one, so it also listens to a peer that says that it has lost its data.
func (m *Meeting) admitsPeer() bool {
	if m.Membership.Has(m.Peer) {
		return true
	}
	mayHaveJoined := !m.Membership.Removed[m.Peer] && m.Theirs.Changed > m.Membership.Changed
	return mayHaveJoined && (m.Dialled || m.Leader == 0 || m.Leader == m.Peer || m.ofMe != genuine)
}

// hasMissedOwnChange detects a copy from when this member was the only voter. No change can have been made without it.
func (r *Registry) hasMissedOwnChange(m *Meeting) bool {
	return m.Membership.IsOnlyVoter(r.self.Replica) && m.Theirs.Changed > m.Membership.Changed &&
		m.Theirs.You.Directory == r.self.Directory && !m.HoldsChange
}

// Decide ends a meeting that Hear has not refused. If it refuses nothing, the caller adds the peer's history to its
// own, and gives the peer's term to Elections.Met.
func (r *Registry) Decide(m *Meeting) Decision {
	mine, theirs := &m.Mine, &m.Theirs
	_, theirsGivenUp := mine.History.Overrules(theirs.Committed)
	by, mineGivenUp := theirs.History.Overrules(mine.Committed)
	switch {
	case theirsGivenUp && r.Record.Accepted.Term != 0:
		// An operator has chosen this member's history, whatever the peer remembers of it.
		return Decision{Refusal: errForked}
	case m.ofMe != genuine || m.ofThem != genuine:
		return r.mismatch(m)
	case !mine.Confirmed || !theirs.Confirmed:
		return Decision{Refusal: errUnconfirmed}
	case mineGivenUp:
		proof := fmt.Sprintf("it has entries of term %d up to position %d, and member %d has term %d from position %d on",
			mine.Committed.Term, mine.Committed.Position, m.Peer.Member(), by.Term, by.Position)
		return Decision{Refusal: errForked, Ban: &Ban{Forked: true, Proof: proof}}
	case theirsGivenUp:
		return Decision{Refusal: errForked}
	}
	return Decision{}
}

// mismatch believes a peer only if that is the one which this member remembers. Otherwise a directory from
// another cluster of the same name would stop every member that it met.
func (r *Registry) mismatch(m *Meeting) Decision {
	d, believed := Decision{Refusal: errDataLost}, m.ofThem != otherDirectory
	if m.ofMe == olderCopy && believed {
		d.Ban = &Ban{Proof: fmt.Sprintf("member %d has met it in a run that it does not remember", m.Peer.Member())}
		return d
	}
	if m.ofMe != genuine {
		r.mismatched[m.Peer] = true
	}
	switch others := len(m.Membership.byMember(r.self.Replica)) - 1; {
	case m.ofMe == otherDirectory && believed:
		d.Stop = disk.Lostf("member %d knows member %d by another data directory than %s, which was formatted again "+
			"or comes from elsewhere, and must never vote; if the member's own directory still exists, start on that one",
			m.Peer.Member(), r.self.Replica.Member(), r.self.Path)
	case len(r.mismatched) > others/2:
		var peers []lockstep.MemberID
		for peer := range r.mismatched {
			peers = append(peers, peer.Member())
		}
		slices.Sort(peers)
		d.Stop = fmt.Errorf("%s and members %v know each other by other data directories, so it comes from another cluster "+
			"of the same name; start on this member's own directory, or replace the member", r.self.Path, peers)
	case !r.warned[m.Peer] && !r.mayBeLate(m):
		r.warned[m.Peer], d.Warn = true, true
	}
	return d
}

// mayBeLate reports whether a handshake may be from a run that has ended since, as on a slow link. An answer is not, if
// this member knew of a later run when it asked.
func (r *Registry) mayBeLate(m *Meeting) bool {
	knewOfLater := m.Dialled && m.Theirs.Run < m.Mine.You.Run
	return m.ofMe == genuine && m.ofThem == olderCopy && m.Theirs.Run < r.Record.Peers[m.Peer].Run && !knewOfLater
}

// IsIntroduced reports whether a peer has shown that it has recorded this run.
func (r *Registry) IsIntroduced(peer ids.Replica) bool { return r.introduced[peer] }

// Awaited says how many more founders must record this directory to confirm it, and which have not.
func (r *Registry) Awaited() (needed int, of []ids.Replica) {
	if r.Record.Confirmed {
		return 0, nil
	}
	of = slices.DeleteFunc(slices.Clone(r.otherFounders), func(founder ids.Replica) bool { return r.recordedBy[founder] })
	return len(r.otherFounders)/2 + 1 - len(r.recordedBy), of
}
