package engine

import (
	"context"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// This file has what package failover needs of Raft.

// durablePoll is how often a wait for this node's own disk looks again.
const durablePoll = 100 * time.Microsecond

// Heard names the latest message from a leader. Two values are equal only if none has come between them.
type Heard struct {
	Leader ids.Replica
	Term   lockstep.Term
	at     time.Duration
}

// LastHeard is zero until a leader has been heard.
func (e *Engine) LastHeard() Heard {
	w := e.leader
	return Heard{Leader: ids.Replica(w.leader.Load()), Term: lockstep.Term(w.term.Load()), at: time.Duration(w.heardAt.Load())}
}

// Term is the stored one.
func (e *Engine) Term() lockstep.Term { return e.config.Log.State().Term }

// noteArrival keeps the end of the entries that are on their way to the log. Raft refuses those of an earlier term,
// and those that follow a gap.
func (g *messenger) noteArrival(m *pb.Message) {
	if len(m.Entries) > 0 && m.Term >= g.leader.highestTerm.Load() && (m.LogIndex <= g.leader.arrived.Load() || hasStored(g.log, 0, m.LogIndex)) {
		g.leader.arrived.Store(m.LogIndex + uint64(len(m.Entries)))
	}
}

// AwaitLogEnd returns the last entry, once those that have arrived are stored. Raft votes by those too, so the log
// alone would understate a member that is in the middle of a write. The wait is short, since Raft may have dropped them.
func (e *Engine) AwaitLogEnd(ctx context.Context) (members.Point, error) {
	if !pollUntil(ctx, durablePoll, e.config.ElectionTimeout/6, func() bool { return hasStored(e.config.Log, 0, e.leader.arrived.Load()) }) {
		return members.Point{}, ctx.Err()
	}
	_, last := e.config.Log.Range()
	if entry, found := e.config.Log.Header(last); found {
		return members.Point{Term: entry.Term, Position: last}, nil
	}
	return members.Point{Term: e.config.Log.Marker().Term, Position: last}, nil
}

// Succeed has this member stand for election at once, as if a leader had handed over to it. So there is no pre-vote,
// and the voters do not hold to that leader. It does nothing unless this member is a follower in that leader's term.
func (e *Engine) Succeed(old Heard) {
	order := pb.Message{Type: pb.TimeoutNow, From: uint64(old.Leader), To: uint64(e.config.Replica), Term: uint64(old.Term)}
	e.messenger.deliver(batchOf(order))
	e.messenger.repeatTimeoutNow(order)
}
