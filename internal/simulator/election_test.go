package simulator

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

type role uint8

const (
	following role = iota
	preCandidate
	candidate
	leading
)

// election is the part of Raft's state that says who leads.
type election struct {
	role   role
	leader lockstep.MemberID
	// toldTerm and toldLeader are the latest word that is on its way to the core.
	toldTerm   lockstep.Term
	toldLeader lockstep.MemberID
	// heardAt is when the leader last spoke.
	heardAt, campaignAt time.Duration
	granted             []ids.Replica

	rules   members.Elections
	inDoubt bool

	// A leader drops proposals until transferUntil. successor has yet to be told to stand.
	successor     *member
	transferUntil time.Duration
}

type voteRequest struct {
	from              *member
	term              lockstep.Term
	last              members.Point
	preVote, transfer bool
}

func (r *raft) become(role role, term lockstep.Term, leader lockstep.MemberID) {
	n, w := r.node, r.world
	if term > r.disk.term {
		r.disk.term, r.disk.vote = term, 0
	}
	r.role, r.leader, r.heardAt, r.campaignAt = role, leader, w.now, w.now+w.between(electionTimeout, 2*electionTimeout)
	r.granted, r.followers, r.reads, r.successor, r.transferUntil = nil, nil, nil, nil, 0
	if term == r.toldTerm && leader == r.toldLeader {
		return
	}
	r.toldTerm, r.toldLeader = term, leader
	n.after(r.leaders.delay(w, w.raftDelay(leaderLate)), func() {
		n.view.SetLeader(term, leader)
		n.wakeLoop()
	})
}

func (r *raft) follow(term lockstep.Term, leader lockstep.MemberID) {
	r.become(following, term, leader)
}

// isStale tells the sender of a message from an earlier term that it is one.
func (r *raft) isStale(from *member, term lockstep.Term) bool {
	current := r.disk.term
	if term >= current {
		return false
	}
	r.node.send(from, func(peer *node) {
		if current > peer.disk.term {
			peer.raft.follow(current, 0)
		}
	})
	return true
}

func (r *raft) mayFollow(term lockstep.Term) bool {
	return !r.inDoubt || r.rules.MayFollow(term, r.node.replica(), r.world.membership)
}

func (r *raft) campaign(as role, transfer bool) {
	d := r.disk
	request := voteRequest{
		from: r.node.member, term: d.term + 1, last: members.Point{Term: d.at(d.last()).Term, Position: d.last()},
		preVote: as == preCandidate, transfer: transfer,
	}
	if request.preVote {
		r.become(as, d.term, 0)
	} else {
		r.become(as, request.term, 0)
		d.vote = r.node.id
	}
	for _, m := range r.node.peers {
		if request.preVote {
			r.rules.AskedForPreVote(m.replica())
		}
		r.node.send(m, func(peer *node) { peer.raft.onVoteRequest(request) })
	}
}

func (r *raft) onVoteRequest(m voteRequest) {
	d := r.disk
	hasLeader := r.role == leading || (r.leader != 0 && r.world.now-r.heardAt < electionTimeout)
	senderTerm := m.term
	if m.preVote {
		senderTerm-- // it asks for the term after its own
	}
	if r.isStale(m.from, senderTerm) || (hasLeader && !m.transfer) {
		return
	}
	if !m.preVote && m.term > d.term {
		r.follow(m.term, 0)
	}
	lastTerm := d.at(d.last()).Term
	upToDate := m.last.Term > lastTerm || (m.last.Term == lastTerm && m.last.Position >= d.last())
	if !upToDate || (!m.preVote && d.vote != 0) {
		return
	}
	if !m.preVote {
		d.vote = m.from.id
	}
	vote := members.Vote{From: r.node.replica(), Term: m.term, PreVote: m.preVote, InDoubt: r.inDoubt}
	r.node.send(m.from, func(peer *node) { peer.raft.onVote(vote) })
}

func (r *raft) onVote(vote members.Vote) {
	safe := r.rules.Count(vote, r.world.membership, r.inDoubt)
	if len(safe) == 0 {
		r.world.occurred[voteHeld]++
	}
	for _, v := range safe {
		wanted := r.role == candidate && v.Term == r.disk.term
		if v.PreVote {
			wanted = r.role == preCandidate && v.Term == r.disk.term+1
		}
		if wanted && !slices.Contains(r.granted, v.From) {
			r.granted = append(r.granted, v.From)
		}
	}
	switch {
	case len(r.granted)+1 < r.world.majority():
	case r.role == preCandidate:
		r.campaign(candidate, false)
	default:
		r.lead()
	}
}

func (r *raft) lead() {
	n := r.node
	n.logf("wins term %d with entries through %d", r.disk.term, r.disk.last())
	r.become(leading, r.disk.term, n.id)
	for _, m := range n.peers {
		r.followers = append(r.followers, &follower{member: m, next: r.disk.last() + 1, confirmed: r.world.now})
	}
	r.appendOwn(nil)
}

// transfer has another member stand for election once it has the whole log.
func (r *raft) transfer(to *member) {
	if r.role == leading {
		r.successor, r.transferUntil = to, r.world.now+electionTimeout
		r.continueTransfer(r.follower(to))
	}
}

func (r *raft) continueTransfer(f *follower) {
	if f.member != r.successor || f.match < r.disk.last() || r.world.now >= r.transferUntil {
		return
	}
	r.successor = nil
	term := r.disk.term
	r.node.send(f.member, func(peer *node) {
		if peer.disk.term == term {
			peer.raft.campaign(candidate, true)
		}
	})
}
