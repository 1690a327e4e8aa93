package reads_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/reads"
	"github.com/lockstep-rsm/lockstep/internal/control"
)

func TestAQuestionToADeadLeaderIsPutToItsSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		view := consensus.NewRaftView(control.NewLink(), nil, func() {})
		var asked []lockstep.MemberID
		r := reads.New(reads.Config{Leader: view.Leader, ReadIndex: func(ctx context.Context, _ time.Duration) (lockstep.Position, error) {
			asked = append(asked, view.State().Leader)
			switch len(asked) {
			case 2:
				return 0, errors.New("dropped")
			case 3:
				return 7, nil
			}
			<-ctx.Done()
			return 0, ctx.Err()
		}})
		start := time.Now()
		_, answered := r.Position(t.Context())
		assert.False(t, answered, "no leader is known")

		view.LeaderChanged(2, 1)
		time.AfterFunc(300*time.Millisecond, func() { view.LeaderChanged(3, 0) })
		time.AfterFunc(400*time.Millisecond, func() { view.LeaderChanged(3, 2) })
		position, answered := r.Position(t.Context())
		assert.True(t, answered)
		assert.Equal(t, lockstep.Position(7), position)
		assert.Equal(t, []lockstep.MemberID{1, 2, 2}, asked)
		assert.Equal(t, 420*time.Millisecond, time.Since(start))

		start = time.Now()
		_, answered = r.Position(t.Context())
		assert.False(t, answered, "a leader that never answers")
		assert.Equal(t, core.CatchUpTime, time.Since(start))
	})
}

// released is a member that has released all that it is asked about.
type released[Part any] struct{ core.Guarded[Part] }

func (released[Part]) Read(func(*Part)) {}

func (released[Part]) Await(ctx context.Context, holds func(*Part) bool) error {
	if !holds(new(Part)) {
		<-ctx.Done()
	}
	return ctx.Err()
}

func TestACrowdSharesAQuestionButNotOneFromBeforeItCame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip = 10 * time.Millisecond
		var questions atomic.Int64
		r := reads.New(reads.Config{
			Observed: released[core.Observation]{}, Lag: released[core.Lag]{},
			Leader: func() (lockstep.MemberID, context.Context) { return 1, t.Context() },
			ReadIndex: func(context.Context, time.Duration) (lockstep.Position, error) {
				questions.Add(1)
				time.Sleep(roundTrip)
				return 0, nil
			},
		})
		go r.Run(t.Context())
		var crowd sync.WaitGroup
		crowd.Go(func() { assert.True(t, r.CatchUp(t.Context())) })
		synctest.Wait()
		start := time.Now()
		for range 1000 {
			crowd.Go(func() {
				assert.True(t, r.CatchUp(t.Context()))
				assert.Equal(t, 2*roundTrip, time.Since(start))
			})
		}
		crowd.Wait()
		assert.EqualValues(t, 2, questions.Load())
	})
}
