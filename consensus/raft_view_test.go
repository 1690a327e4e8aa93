package consensus

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

func TestAQuestionToADeadLeaderIsPutToItsSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var v raftView
		var asked []ids.Member
		ask := func(ctx context.Context) error {
			switch asked = append(asked, v.get().leader); len(asked) {
			case 2:
				return errors.New("dropped")
			case 3:
				return nil
			}
			<-ctx.Done()
			return ctx.Err()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		assert.False(t, v.askLeader(ctx, ask), "no leader is known")

		v.LeaderChanged(2, 1)
		time.AfterFunc(300*time.Millisecond, func() { v.LeaderChanged(3, 0) })
		time.AfterFunc(400*time.Millisecond, func() { v.LeaderChanged(3, 2) })
		assert.True(t, v.askLeader(ctx, ask))
		assert.Equal(t, []ids.Member{1, 2, 2}, asked)
		assert.Equal(t, 400*time.Millisecond+probeRetry, time.Since(start))

		assert.False(t, v.askLeader(ctx, ask), "a leader that never answers")
		assert.Equal(t, time.Second, time.Since(start))
	})
}
