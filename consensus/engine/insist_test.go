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
			e := &Engine{config: Config{Log: db.log, ElectionTimeout: 100 * insistInterval}, serving: t.Context()}
			order, start := pb.Message{Type: pb.TimeoutNow, Term: 4}, time.Now()
			e.insist(pb.MessageBatch{Requests: []pb.Message{{Type: pb.Replicate}, order}}, order, func(batch pb.MessageBatch) {
				assert.Equal(t, []pb.Message{order}, batch.Requests)
				if delivered++; delivered == heeded {
					db.save(pb.Update{State: pb.State{Term: 5, Vote: 1}})
				}
			})
			e.introducing.Wait()
			assert.Less(t, time.Since(start), e.config.ElectionTimeout, "the leader has given the transfer up")
		})
		return delivered
	}
	assert.Equal(t, 50, copies(0))
	assert.Equal(t, 3, copies(3))
}
