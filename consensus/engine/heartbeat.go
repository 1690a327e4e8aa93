package engine

import (
	"context"
	"sync"

	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep/consensus/transport"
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

// sendHeartbeats returns once the replica votes or is gone.
func (e *Engine) sendHeartbeats(ctx context.Context, to ids.Replica) {
	link, _ := e.transport.GetConnection(ctx, transport.Target(to)) // it fails only for a malformed target
	defer link.Close()
	for sleep(ctx, e.config.ElectionTimeout/heartbeatsPerElection) {
		if m := e.membership(); m.Votes[to] || !m.Has(to) {
			return
		}
		if term := e.contact.leadsIn.Load(); term != 0 && e.hasStored(term, 0) {
			_ = link.SendMessageBatch(pb.MessageBatch{ // it drops what it cannot send
				DeploymentId: deployment, BinVer: raftio.TransportBinVersion,
				Requests: []pb.Message{{
					Type: pb.Heartbeat, ShardID: shard, From: uint64(e.replica()), To: uint64(to), Term: term, Commit: e.commitFor(to, term),
				}},
			})
		}
	}
}

// commitFor is right even if this node has ceased to lead: a committed entry of that term is the same
// one that the replica has acked, and so are all before it.
func (e *Engine) commitFor(r ids.Replica, term uint64) uint64 {
	log, acked := e.config.Log, e.acks.latest(r)
	// Only the stored index covers a change of members that no batch has followed.
	commit := min(ids.Position(acked.index), max(log.CommitPosition(), log.State().Commit))
	if entry, found := log.Header(commit); !found || acked.term != term || uint64(entry.Term) != term {
		return 0
	}
	return uint64(commit)
}
