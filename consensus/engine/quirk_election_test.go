package engine

import (
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
)

func TestATimeoutNowIsRepeatedUntilTheMemberStandsOrItIsTooLate(t *testing.T) {
	db := openDB(t, nil)
	db.save(pb.Update{State: pb.State{Term: 4}})
	// Dragonboat heeds one of the copies, or with 0 none.
	copies := func(heeded int) (delivered int) {
		synctest.Test(t, func(t *testing.T) {
			g := &messenger{log: db.log, electionTimeout: 100 * timeoutNowInterval, ctx: t.Context()}
			order, start := pb.Message{Type: pb.TimeoutNow, ShardID: shard, Term: 4}, time.Now()
			g.deliver = func(batch pb.MessageBatch) {
				assert.Equal(t, []pb.Message{order}, batch.Requests)
				delivered++
				if delivered == heeded {
					db.save(pb.Update{State: pb.State{Term: 5, Vote: 1}})
				}
			}
			g.repeatTimeoutNow(order)
			g.running.Wait()
			assert.Less(t, time.Since(start), g.electionTimeout, "the leader has given the transfer up")
		})
		return delivered
	}
	assert.Equal(t, 50, copies(0))
	assert.Equal(t, 3, copies(3))
}
