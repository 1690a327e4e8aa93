package engine

import (
	"sync"

	pb "github.com/lni/dragonboat/v4/raftpb"
)

// backlogs keeps a lagging follower busy. Dragonboat sends it one more read's worth only with each proposal or
// heartbeat, which in a quiet cluster is iterateBytes a heartbeat. So an ack for all that it has been sent is
// passed on with an answer to a heartbeat, which says no more than the ack did, and brings the next read.
type backlogs struct {
	mu sync.Mutex
	// ends has the last entry sent to each follower that has not been sent all that is committed.
	ends map[uint64]uint64
}

func (b *backlogs) sent(to, last uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ends == nil {
		b.ends = map[uint64]uint64{}
	}
	b.ends[to] = last
}

func (b *backlogs) wantsMore(ack *pb.Message) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	end, lags := b.ends[ack.From]
	if !lags || ack.Reject || ack.LogIndex < end {
		return false
	}
	delete(b.ends, ack.From)
	return ack.LogIndex == end
}
