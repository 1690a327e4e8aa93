package engine

import (
	"fmt"

	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// guardedTransport stops the node, and not the process, at what would make dragonboat panic: a heartbeat that
// counts on entries which this member lacks, or a snapshot from the leader that cannot be stored. It also keeps
// from Raft what would be unsafe for a member in doubt, or would splice two histories.
type guardedTransport struct {
	*transport.Transport
	engine *Engine
}

func (t guardedTransport) Create(c config.NodeHostConfig, onMessages raftio.MessageHandler, onChunk raftio.ChunkHandler) raftio.ITransport {
	t.engine.deliver = onMessages
	return t.Transport.Create(c, func(batch pb.MessageBatch) {
		t.receive(batch)
	}, func(chunk pb.Chunk) bool {
		defer func() {
			if value := recover(); value != nil {
				t.engine.fail(disk.Failedf("storing the leader's snapshot in %s: %v", t.engine.config.Dir, value))
			}
		}()
		return onChunk(chunk)
	})
}

// receive gives Raft the messages that it may see, and any that they bring with them.
func (t guardedTransport) receive(batch pb.MessageBatch) {
	e, passed := t.engine, batch.Requests[:0]
	var added []pb.Message
	for i := range batch.Requests {
		switch m := &batch.Requests[i]; {
		case m.Type == pb.Heartbeat && !t.remembers(m):
			e.roll.bar(fmt.Sprintf("the leader of term %d, member %d, has its ack for entry %d", m.Term, ids.Replica(m.From).Member(), m.Commit))
			return
		case m.Type == pb.Replicate && e.contradicts(m):
			return
		case m.Type == pb.TimeoutNow:
			e.insist(batch, *m, e.deliver)
		case m.Type == pb.Heartbeat || m.Type == pb.Replicate:
			// Raft itself tells a leader of an earlier term that it is one.
			if !e.doubter.mayFollow(ids.Term(m.Term)) && ids.Term(m.Term) >= e.config.Log.State().Term {
				continue
			}
			e.contact.heard(m.From, m.Term)
		case m.Type == pb.ReplicateResp:
			if e.acks.note(m); e.backlogs.wantsMore(m) {
				added = append(added, pb.Message{Type: pb.HeartbeatResp, ShardID: shard, From: m.From, To: m.To, Term: m.Term})
			}
		case (m.Type == pb.RequestPreVoteResp || m.Type == pb.RequestVoteResp) && !m.Reject:
			added = append(added, e.doubter.count(*m)...)
			continue
		}
		passed = append(passed, batch.Requests[i])
	}
	batch.Requests = append(passed, added...)
	e.deliver(batch)
}

// remembers relies on a heartbeat's commit index being one that its receiver has acked in that term. The term
// and the entry were durable before the ack, and a committed entry is never superseded.
func (t guardedTransport) remembers(heartbeat *pb.Message) bool {
	log := t.engine.config.Log
	_, last := log.Range()
	return heartbeat.Commit == 0 || (heartbeat.Commit <= uint64(last) && heartbeat.Term <= uint64(log.State().Term))
}
