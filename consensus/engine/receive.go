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
// counts on entries which this member lacks, or a snapshot from the leader that cannot be stored.
type guardedTransport struct {
	*transport.Transport
	engine *Engine
}

func (t guardedTransport) Create(c config.NodeHostConfig, onMessages raftio.MessageHandler, onChunk raftio.ChunkHandler) raftio.ITransport {
	t.engine.deliver = onMessages
	return t.Transport.Create(c, func(batch pb.MessageBatch) {
		for i := range batch.Requests {
			switch m := &batch.Requests[i]; {
			case m.Type == pb.Heartbeat && !t.remembers(m):
				t.engine.roll.bar(fmt.Sprintf("the leader of term %d, member %d, has its ack for entry %d", m.Term, ids.Replica(m.From).Member(), m.Commit))
				return
			case m.Type == pb.TimeoutNow:
				t.engine.insist(batch, *m, onMessages)
			case m.Type == pb.Heartbeat || m.Type == pb.Replicate:
				t.engine.contact.heard(m.From)
			case m.Type == pb.ReplicateResp:
				if t.engine.acks.note(m); t.engine.backlogs.wantsMore(m) {
					batch.Requests = append(batch.Requests, pb.Message{Type: pb.HeartbeatResp, ShardID: shard, From: m.From, To: m.To, Term: m.Term})
				}
			}
		}
		onMessages(batch)
	}, func(chunk pb.Chunk) bool {
		defer func() {
			if value := recover(); value != nil {
				t.engine.fail(disk.Failedf("storing the leader's snapshot in %s: %v", t.engine.config.Dir, value))
			}
		}()
		return onChunk(chunk)
	})
}

// remembers relies on a heartbeat's commit index being one that its receiver has acked in that term. The term
// and the entry were durable before the ack, and a committed entry is never superseded.
func (t guardedTransport) remembers(heartbeat *pb.Message) bool {
	log := t.engine.config.Log
	_, last := log.Range()
	return heartbeat.Commit == 0 || (heartbeat.Commit <= uint64(last) && heartbeat.Term <= uint64(log.State().Term))
}
