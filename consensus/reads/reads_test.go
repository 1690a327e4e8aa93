package reads_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/consensus"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/reads"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

func TestAQuestionToADeadLeaderIsPutToItsSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		view := consensus.NewRaftView(control.NewLink(), nil, func() {})
		var asked []ids.Member
		r := reads.Reader{Leader: view.Leader, ReadIndex: func(ctx context.Context, _ time.Duration) (ids.Position, error) {
			asked = append(asked, view.State().Leader)
			switch len(asked) {
			case 2:
				return 0, errors.New("dropped")
			case 3:
				return 7, nil
			}
			<-ctx.Done()
			return 0, ctx.Err()
		}}
		start := time.Now()
		_, answered := r.Position(t.Context())
		assert.False(t, answered, "no leader is known")

		view.LeaderChanged(2, 1)
		time.AfterFunc(300*time.Millisecond, func() { view.LeaderChanged(3, 0) })
		time.AfterFunc(400*time.Millisecond, func() { view.LeaderChanged(3, 2) })
		position, answered := r.Position(t.Context())
		assert.True(t, answered)
		assert.Equal(t, ids.Position(7), position)
		assert.Equal(t, []ids.Member{1, 2, 2}, asked)
		assert.Equal(t, 420*time.Millisecond, time.Since(start))

		start = time.Now()
		_, answered = r.Position(t.Context())
		assert.False(t, answered, "a leader that never answers")
		assert.Equal(t, core.CatchUpTime, time.Since(start))
	})
}
