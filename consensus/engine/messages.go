package engine

import (
	"context"
	"sync"
	"time"

	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/log"
)

const (
	// voteInDoubt is the Hint of a vote from a member in doubt. Dragonboat has no use for that field there.
	voteInDoubt = 1
	// durablePoll is how often a message that waits for this node's own disk looks again.
	durablePoll = 100 * time.Microsecond
)

// messenger stands between dragonboat and the transport, and is dragonboat's config.TransportFactory. It keeps from
// Raft the messages that would make it panic, or that the Guard forbids, and it adds those that dragonboat fails to send.
type messenger struct {
	self            ids.Replica
	electionTimeout time.Duration
	// dir is dragonboat's, for errors.
	dir        string
	transport  *transport.Transport
	log        *log.Log
	guard      Guard
	failure    *failure
	leader     *leaderWatch
	membership *membershipTracker

	// deliver gives Raft messages. Create sets it.
	deliver  raftio.MessageHandler
	acks     acks
	backlogs backlogs
	// ctx ends when the engine closes, which then waits for running.
	ctx     context.Context
	running sync.WaitGroup
}

func (g *messenger) Validate(target string) bool { return g.transport.Validate(target) }

func (g *messenger) Create(_ config.NodeHostConfig, onMessages raftio.MessageHandler, onChunk raftio.ChunkHandler) raftio.ITransport {
	g.deliver = onMessages
	g.transport.Attach(transport.Raft{OnMessages: g.receive, BeforeSend: g.beforeSend, OnChunk: func(chunk pb.Chunk) bool {
		// Dragonboat panics if it cannot store a chunk.
		defer func() {
			if value := recover(); value != nil {
				g.failure.set(disk.Failedf("storing the leader's snapshot in %s: %v", g.dir, value))
			}
		}()
		return onChunk(chunk)
	}})
	return g.transport
}

func batchOf(m pb.Message) pb.MessageBatch {
	m.ShardID = shard
	return pb.MessageBatch{DeploymentId: deployment, BinVer: raftio.TransportBinVersion, Requests: []pb.Message{m}}
}

// receive gives Raft the messages that it may see, and any that they bring with them.
func (g *messenger) receive(batch pb.MessageBatch) {
	passed := batch.Requests[:0]
	var added []pb.Message
	for i := range batch.Requests {
		m := &batch.Requests[i]
		switch m.Type {
		case pb.Heartbeat, pb.Replicate:
			if ban := g.checkLeader(m); ban != nil {
				g.guard.Ban(*ban)
				return
			}
			// Raft itself tells a leader of an earlier term that it is one.
			if !g.guard.MayFollow(lockstep.Term(m.Term)) && lockstep.Term(m.Term) >= g.log.State().Term {
				continue
			}
			g.leader.heard(m.From, m.Term)
		case pb.TimeoutNow:
			g.repeatTimeoutNow(*m)
		case pb.ReplicateResp:
			g.acks.note(m)
			if g.backlogs.wantsMore(m) {
				added = append(added, pb.Message{Type: pb.HeartbeatResp, ShardID: shard, From: m.From, To: m.To, Term: m.Term})
			}
		case pb.RequestPreVoteResp, pb.RequestVoteResp:
			if !m.Reject {
				added = append(added, g.countVote(m)...)
				continue
			}
		}
		passed = append(passed, *m)
	}
	batch.Requests = append(passed, added...)
	g.deliver(batch)
}

// checkLeader compares a leader's message with this member's log. Dragonboat would panic at a heartbeat that counts
// on entries which the log lacks, and would not look at an entry that conflicts with a committed one.
func (g *messenger) checkLeader(m *pb.Message) *members.Ban {
	leader := ids.Replica(m.From)
	if m.Type == pb.Heartbeat {
		return members.CheckHeartbeat(g.log, leader, lockstep.Term(m.Term), lockstep.Position(m.Commit))
	}
	commit := uint64(g.log.CommitPosition())
	if m.LogIndex > commit || m.Term < max(g.leader.highestTerm.Load(), uint64(g.log.State().Term)) {
		return nil
	}
	// Take the last entry that the message names and that is committed here.
	term, index := m.LogTerm, m.LogIndex
	if overlap := min(commit-m.LogIndex, uint64(len(m.Entries))); overlap > 0 {
		term, index = m.Entries[overlap-1].Term, m.Entries[overlap-1].Index
	}
	return members.CheckEntry(g.log, leader, members.Point{Term: lockstep.Term(term), Position: lockstep.Position(index)})
}

// countVote returns the granted votes that Raft may now see. They are all of the same kind as this one.
func (g *messenger) countVote(m *pb.Message) (safe []pb.Message) {
	vote := members.Vote{From: ids.Replica(m.From), Term: lockstep.Term(m.Term), PreVote: m.Type == pb.RequestPreVoteResp, InDoubt: m.Hint == voteInDoubt}
	for _, v := range g.guard.CountVote(vote) {
		safe = append(safe, pb.Message{Type: m.Type, ShardID: shard, From: uint64(v.From), To: m.To, Term: uint64(v.Term)})
	}
	return safe
}

// beforeSend runs on the goroutine of one peer's link, and reports whether to send a message.
func (g *messenger) beforeSend(m *pb.Message) bool {
	if ids.Replica(m.To).IsInvitation() {
		return false
	}
	switch m.Type {
	case pb.RequestPreVoteResp, pb.RequestVoteResp:
		if g.guard.InDoubt() {
			m.Hint = voteInDoubt
		}
	case pb.RequestPreVote:
		g.guard.AskedForPreVote(ids.Replica(m.To))
	case pb.Replicate:
		// A leader sends entries before its own sync. If it is the only voter it has also committed them by then, and
		// may not even have stored its term, so a non-voter could apply what a crash then takes back. With more voters
		// nothing ever waits here.
		for !g.hasStored(m.Term, m.Commit) {
			if !dial.Pause(g.ctx, durablePoll) {
				return false
			}
		}
		if last := m.LogIndex + uint64(len(m.Entries)); last < m.Commit {
			g.backlogs.sent(m.To, last)
		}
	}
	return true
}

func (g *messenger) hasStored(term, index uint64) bool {
	_, last := g.log.Range()
	return index <= uint64(last) && term <= uint64(g.log.State().Term)
}
