package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/log"
)

// voteInDoubt is the Hint of a vote from a member in doubt. Dragonboat has no use for that field there.
const voteInDoubt = 1

// messenger stands between dragonboat and the transport, and is dragonboat's config.TransportFactory. It keeps from
// Raft the messages that would make it panic, or that the Guard forbids, and it adds those that dragonboat fails to send.
type messenger struct {
	self            ids.Replica
	electionTimeout time.Duration
	transport       *transport.Transport
	log             *log.Log
	guard           Guard
	failure         *failure
	leader          *leaderWatch
	membership      *membershipTracker
	commits         *commits
	sender          *sender
	reports         *reportInbox
	fetcher         *snapshotFetcher
	catchUps        *catchUps

	// deliver gives Raft messages. Create sets it.
	deliver raftio.MessageHandler
	acks    acks
	unfit   atomic.Bool
	// ctx ends when the engine closes, which then waits for running.
	ctx     context.Context
	running sync.WaitGroup
}

func (g *messenger) Validate(target string) bool { return g.transport.Validate(target) }

func (g *messenger) Create(_ config.NodeHostConfig, onMessages raftio.MessageHandler, _ raftio.ChunkHandler) raftio.ITransport {
	g.deliver = onMessages
	g.transport.Attach(transport.Raft{OnFrame: g.receiveFrame})
	return g.transport
}

func batchOf(m pb.Message) pb.MessageBatch {
	m.ShardID = shard
	return batchOfAll([]pb.Message{m})
}

func batchOfAll(messages []pb.Message) pb.MessageBatch {
	return pb.MessageBatch{DeploymentId: deployment, BinVer: raftio.TransportBinVersion, Requests: messages}
}

// receiveFrame leaves the frame's report as work, since that may wait for the agent or the disk.
func (g *messenger) receiveFrame(from ids.Replica, frame transport.Frame) (work func(), err error) {
	g.receive(frame.Messages)
	if len(frame.Report) == 0 {
		return nil, nil
	}
	voted, err := g.reports.put(from, frame.Report)
	if err != nil {
		return nil, err
	}
	g.sender.heardVote(from, voted)
	return g.reports.deliver, nil
}

// receive gives Raft the messages that it may see, and any that they bring with them.
func (g *messenger) receive(messages []pb.Message) {
	passed := messages[:0]
	var (
		added  []pb.Message
		shared point
	)
	for i := range messages {
		m := &messages[i]
		if m.Type == pb.InstallSnapshot {
			if g.fetcher.lacks(m) {
				if g.guard.MayFollow(lockstep.Term(m.Term)) {
					g.fetcher.offer(*m)
				}
				continue
			}
			// The leader has missed an ack. Raft sends another for a message that has no entries.
			m.Type = pb.Replicate
		}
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
			g.noteArrival(m)
		case pb.TimeoutNow:
			g.repeatTimeoutNow(*m)
		case transport.Stored:
			shared = point{m.Term, m.LogIndex}
			continue
		case pb.HeartbeatResp:
			g.catchUps.heard(m)
		case pb.ReplicateResp:
			if now, _ := g.membership.get(); !m.Reject && now.Votes[ids.Replica(m.From)] && g.sender.leadsThree() {
				shared = point{m.Term, m.LogIndex}
			}
			g.acks.note(m)
			g.catchUps.heard(m)
			// An answer to a heartbeat says no more than the ack did, and has Raft make a message for the follower.
			if g.sender.flows.wantsMore(m) {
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
	passed = append(passed, added...)
	if len(passed) > 0 {
		g.deliver(batchOfAll(passed))
	}
	if shared.term != 0 {
		g.commits.share(shared)
	}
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

// beforeSend may change one of Raft's messages, and reports whether to send it.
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
		if g.standsAside() {
			return false
		}
		g.guard.AskedForPreVote(ids.Replica(m.To))
	case pb.ReadIndexResp:
		// Raft's commit index may be behind what this member, or a follower, knows to be committed.
		m.LogIndex = max(m.LogIndex, uint64(g.log.CommitPosition()), g.commits.lastAnnounced(m.Term))
	case pb.InstallSnapshot:
		// The link leaves the snapshot itself out.
		m.LogIndex, m.LogTerm, m.Commit = m.Snapshot.Index, m.Snapshot.Term, m.Snapshot.Index
		g.sender.flows.restart(m, m.LogIndex)
	}
	return true
}

func hasStored(l *log.Log, term, index uint64) bool {
	_, last := l.Range()
	return index <= uint64(last) && term <= uint64(l.State().Term)
}
