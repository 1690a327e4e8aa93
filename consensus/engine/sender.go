package engine

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// A reply waits for one follower of two, so only that one need be prompt. The other is sent small entries several at a
// time, which spares it most of its writes. It gets the last of them as early as the prompt one does, and takes over if
// its digest comes first. If the prompt follower stalls, that costs replies a pace once.
const (
	// pace is the least time between two frames that no reply waits for. A follower releases events and answers
	// that much later than the leader, and a millisecond more if nothing else is sent.
	pace = 5 * time.Millisecond
	// pacedBytes of entries are worth a frame and a write at any time.
	pacedBytes = 64 << 10
	// followerPace is for reports between followers, which matter only if the leader is wrong or gone.
	followerPace = 50 * time.Millisecond
)

// sender gives the links Raft's messages and this member's reports, and decides which of them must leave at once.
type sender struct {
	self       ids.Replica
	transport  *transport.Transport
	membership *membershipTracker
	commits    *commits
	flows      *flows
	// prepare may change a message, and reports whether to send it.
	prepare func(*pb.Message) bool

	// leader is whom Raft's latest step took for the leader, or 0.
	leader atomic.Uint64
	// unpaced is set while this leader sends every frame at once.
	unpaced atomic.Bool
	// These belong to Raft's step goroutine. afterOwn says that the last committed entry is one of Raft's own. passesOwn says
	// that the step commits such an entry, or the one after it.
	addressed           []addressee
	afterOwn, passesOwn bool
	// withheld has the messages of this step that their flows have refused.
	withheld []*pb.Message

	mu sync.Mutex
	// prompt is the follower that was the first to vote on the entry at voted, or 0.
	prompt ids.Replica
	voted  lockstep.Position
}

// addressee is a peer for which a step has messages.
type addressee struct {
	replica ids.Replica
	link    *transport.Link
	urgent  bool
}

func (s *sender) leads() bool { return ids.Replica(s.leader.Load()) == s.self }

// leadsThree reports whether this member leads, as one of exactly three voters.
func (s *sender) leadsThree() bool {
	m, _ := s.membership.get()
	return s.leads() && m.Votes[s.self] && m.Voters() == 3
}

// beginStep comes before a step's other calls.
func (s *sender) beginStep(u *pb.Update) {
	if now := u.LeaderUpdate; now.Term != 0 && s.leader.Swap(now.LeaderID) != now.LeaderID {
		s.mu.Lock()
		s.prompt, s.voted = 0, 0
		s.mu.Unlock()
	}
	s.passesOwn = false
	for i := range u.CommittedEntries {
		own := u.CommittedEntries[i].Type != pb.EncodedEntry
		s.passesOwn, s.afterOwn = s.passesOwn || own || s.afterOwn, own
	}
}

// send sends those of a step's messages that are picked. Only Raft's word takes a follower past one of Raft's own entries.
func (s *sender) send(messages []pb.Message, pick func(*pb.Message) bool) {
	if len(messages) == 0 {
		return
	}
	s.addressed = s.addressed[:0]
	prompt, three := s.promptFollower(), s.leadsThree()
	for i := range messages {
		m := &messages[i]
		if !pick(m) || !s.prepare(m) {
			continue
		}
		if m.Type == pb.Replicate && !s.flows.admit(m) {
			s.withheld = append(s.withheld, m)
			continue
		}
		to := s.addressee(ids.Replica(m.To))
		to.link.Add(m)
		switch {
		case m.Type != pb.Replicate || !three || s.passesOwn:
			to.urgent = true
		case len(m.Entries) > 0:
			to.urgent = to.urgent || prompt == 0 || prompt == to.replica || to.link.QueuedBytes() >= pacedBytes
		default:
			// It brings only the commit index, which a voter works out for itself as far as entries were announced.
			to.urgent = to.urgent || m.Commit > s.commits.lastAnnounced(m.Term)
		}
	}
	s.flush(prompt)
}

// sendWithheld sends what the flows have room for, in place of the messages that they have refused. The step must be stored.
func (s *sender) sendWithheld() {
	for _, m := range s.withheld {
		if s.flows.substitute(m) {
			link := s.transport.Link(ids.Replica(m.To))
			link.Add(m)
			link.Flush()
		}
	}
	s.withheld = slices.Delete(s.withheld, 0, len(s.withheld))
}

// announce tells the other voters that this leader has stored an entry. It is urgent for those that have been sent the entry.
func (s *sender) announce(stored point) {
	s.addressed = s.addressed[:0]
	m, _ := s.membership.get()
	for replica, votes := range m.Votes {
		if votes && replica != s.self {
			to := s.addressee(replica)
			to.link.Add(&pb.Message{Type: transport.Stored, ShardID: shard, From: uint64(s.self), To: uint64(replica), Term: stored.term, LogIndex: stored.index})
			to.urgent = to.link.QueuedBytes() == 0
		}
	}
	s.flush(s.promptFollower())
}

func (s *sender) addressee(replica ids.Replica) *addressee {
	i := slices.IndexFunc(s.addressed, func(a addressee) bool { return a.replica == replica })
	if i < 0 {
		i, s.addressed = len(s.addressed), append(s.addressed, addressee{replica: replica, link: s.transport.Link(replica)})
	}
	return &s.addressed[i]
}

// flush begins with the prompt follower.
func (s *sender) flush(prompt ids.Replica) {
	if i := slices.IndexFunc(s.addressed, func(a addressee) bool { return a.replica == prompt }); i > 0 {
		s.addressed[0], s.addressed[i] = s.addressed[i], s.addressed[0]
	}
	for _, to := range s.addressed {
		if to.urgent || s.unpaced.Load() {
			to.link.Flush()
		} else {
			to.link.Pace(pace)
		}
	}
}

// setPacing turns it on or off. Turning it off sends what has waited.
func (s *sender) setPacing(on bool) {
	s.unpaced.Store(!on)
	if m, _ := s.membership.get(); !on {
		for _, replica := range m.Others(s.self.Member()) {
			s.transport.Link(replica).Flush()
		}
	}
}

func (s *sender) promptFollower() ids.Replica {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.prompt
}

// heardVote takes the last entry on which another member has voted.
func (s *sender) heardVote(from ids.Replica, voted lockstep.Position) {
	if m, _ := s.membership.get(); !m.Votes[from] {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if voted > s.voted {
		s.prompt, s.voted = from, voted
	}
}

// report sends this member's to all others. Replies wait for the one from a follower to the leader.
func (s *sender) report(encoded []byte) {
	m, _ := s.membership.get()
	leader := ids.Replica(s.leader.Load())
	if _, member := m.Votes[leader]; member && leader != s.self {
		link := s.transport.Link(leader)
		link.SetReport(encoded)
		link.Flush()
	}
	interval := followerPace
	if leader == s.self {
		interval = pace
	}
	for replica := range m.Votes {
		if replica != leader && replica.Member() != s.self.Member() && !replica.IsInvitation() {
			link := s.transport.Link(replica)
			link.SetReport(encoded)
			link.Pace(interval)
		}
	}
}
