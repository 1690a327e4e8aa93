package engine

import (
	"time"

	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"
)

const insistInterval = 2 * time.Millisecond

// insist delivers a leader's TimeoutNow again and again, until this member has stood for election.
//
// Dragonboat ignores one that finds an entry committed and not yet applied, and the leader, which sends no other,
// then drops proposals for a whole election timeout. No drain can rule that out, since a commit index may
// arrive just ahead of the TimeoutNow. To Raft, the copies are duplicates from the network.
// They end well before the leader gives the transfer up.
func (e *Engine) insist(batch pb.MessageBatch, order pb.Message, deliver raftio.MessageHandler) {
	e.introducing.Go(func() {
		ticker := time.NewTicker(insistInterval)
		defer ticker.Stop()
		for deadline := time.Now().Add(e.config.ElectionTimeout / 2); ; {
			select {
			case <-e.serving.Done():
				return
			case <-ticker.C:
			}
			if uint64(e.config.Log.State().Term) > order.Term || time.Now().After(deadline) {
				return
			}
			batch.Requests = []pb.Message{order}
			deliver(batch)
		}
	})
}
