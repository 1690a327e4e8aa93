package engine

import (
	"context"
	"slices"
	"sync"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Dragonboat sends non-voters no heartbeat while any read waits to be confirmed. Under a steady flow of queries that
// is always, and a read that is waiting when the last other voter is removed waits for the rest of the term. Only the
// answer to a heartbeat resumes replication after a lost message, and only a heartbeat tells a node that has
// restarted in a quiet cluster who leads and what is committed. So a leader's engine sends its own as well.

// heartbeatsPerElection is how many of those a non-voter gets in an election timeout.
const heartbeatsPerElection = 3

// acks has how far the log of each replica that has joined is known to match that of a term's leader.
type acks struct {
	mu sync.Mutex
	of map[ids.Replica]ack
}

type ack struct{ term, index uint64 }

func (a *acks) note(m *pb.Message) {
	from := ids.Replica(m.From)
	if m.Reject || from.IsFounder() {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.of == nil {
		a.of = map[ids.Replica]ack{}
	}
	if last := a.of[from]; m.Term > last.term || (m.Term == last.term && m.LogIndex > last.index) {
		a.of[from] = ack{m.Term, m.LogIndex}
	}
}

func (a *acks) latest(r ids.Replica) ack {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.of[r]
}

// nonVoters is a peer.List.
func (g *messenger) nonVoters() ([]ids.Replica, <-chan struct{}) {
	membership, changed := g.membership.get()
	return slices.DeleteFunc(membership.Others(g.self.Member()), func(r ids.Replica) bool { return membership.Votes[r] }), changed
}

// sendHeartbeats does so whenever this node leads, until the context ends.
func (g *messenger) sendHeartbeats(ctx context.Context, to ids.Replica) {
	link := g.transport.Link(to)
	for dial.Pause(ctx, g.electionTimeout/heartbeatsPerElection) {
		if term := g.leader.leadsIn.Load(); term != 0 && hasStored(g.log, term, 0) {
			link.Add(&pb.Message{Type: pb.Heartbeat, ShardID: shard, From: uint64(g.self), To: uint64(to), Term: term, Commit: g.commitFor(to, term)})
			link.Flush()
		}
	}
}

// commitFor is right even if this node has ceased to lead: a committed entry of that term is the same
// one that the replica has acked, and so are all before it.
func (g *messenger) commitFor(r ids.Replica, term uint64) uint64 {
	log, acked := g.log, g.acks.latest(r)
	// Only the stored index covers a change of members that no batch has followed.
	commit := min(lockstep.Position(acked.index), max(log.CommitPosition(), log.State().Commit))
	if entry, found := log.Header(commit); !found || acked.term != term || uint64(entry.Term) != term {
		return 0
	}
	return uint64(commit)
}
