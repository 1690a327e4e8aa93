package engine

import (
	"sync"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// durablePoll is how often a message that waits for this node's own disk looks again.
const durablePoll = 100 * time.Microsecond

// beforeSend runs on the goroutine of one peer's link, and reports whether to send a message.
//
// A leader sends entries before its own sync. If it is the only voter it has also committed them by then, and
// may not even have stored its term, so a non-voter could apply what a crash then takes back. With more voters
// nothing ever waits here.
func (e *Engine) beforeSend(m *pb.Message) bool {
	e.doubter.sending(m)
	if ids.Replica(m.To).IsInvitation() {
		return false
	} else if m.Type != pb.Replicate {
		return true
	}
	for !e.hasStored(m.Term, m.Commit) {
		if !sleep(e.serving, durablePoll) {
			return false
		}
	}
	if last := m.LogIndex + uint64(len(m.Entries)); last < m.Commit {
		e.backlogs.sent(m.To, last)
	}
	return true
}

func (e *Engine) hasStored(term, index uint64) bool {
	_, last := e.config.Log.Range()
	return index <= uint64(last) && term <= uint64(e.config.Log.State().Term)
}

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
