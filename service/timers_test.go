package service

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func TestTimersFireInOrderBeforeTheEntryThatReachesThem(t *testing.T) {
	r := startedRig(t, script{onInit: func(s *script) {
		s.schedule(1, 300)
		s.schedule(2, 200)
		s.schedule(3, 9000)
		s.schedule(4, 200)
		s.schedule(3, 200)
		s.schedule(5, 301)
	}})
	r.tick(199)
	assert.Empty(t, r.calls())
	r.time = 300
	r.apply(messages(1, 1, "m"))
	assert.Equal(t, []string{"timer 2", "timer 4", "timer 3", "timer 1", "1: m"}, r.calls())
	r.tick(10000)
	assert.Equal(t, []string{"timer 5"}, r.calls())
}

func TestATimersHookCanCancelOrMoveOneThatIsAlsoDue(t *testing.T) {
	r := startedRig(t, script{
		onInit: func(s *script) { s.schedule(1, 200); s.schedule(2, 200); s.schedule(3, 200) },
		onTimer: func(s *script, timer Timer) {
			if timer.ID == 1 {
				s.note("cancelled: %v %v", s.CancelTimer(0, 2), s.CancelTimer(0, 1))
				s.schedule(3, 0)
			}
		},
	})
	r.tick(200)
	assert.Equal(t, []string{"timer 1", "cancelled: true false"}, r.calls())
	r.tick(200)
	assert.Equal(t, []string{"timer 3"}, r.calls())
}

func TestATimerThatRearmsAtNowFiresOnceAnEntry(t *testing.T) {
	r := startedRig(t, script{
		onInit:  func(s *script) { s.schedule(1, 200) },
		onTimer: func(s *script, _ Timer) { s.schedule(1, s.Time().UnixNano()) },
	})
	r.tick(200)
	r.tick(200)
	assert.Equal(t, []string{"timer 1", "timer 1"}, r.calls())
}

func TestSuspensionHoldsTimers(t *testing.T) {
	r := startedRig(t, script{onInit: func(s *script) { s.schedule(1, 200) }})
	r.apply(action(schema.ActionSuspend))
	r.tick(300)
	r.apply(action(schema.ActionResume))
	assert.Empty(t, r.calls())
	r.tick(300)
	assert.Equal(t, []string{"timer 1"}, r.calls())
}

func TestDeadlinesBeyondTheRangeOfNanosecondsKeepTheirSide(t *testing.T) {
	r := startedRig(t, script{onMessage: func(s *script, _ *ClientSession, _ string) {
		require.NoError(t, s.ScheduleTimer(Timer{ID: 1, Deadline: time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)}))
		require.NoError(t, s.ScheduleTimer(Timer{ID: 2}))
	}})
	r.apply(messages(1, 1, "m"))
	r.tick(time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano())
	assert.Equal(t, []string{"1: m", "timer 2"}, r.calls())
}

func TestTheLimitOnTimersStillLetsOneBeMoved(t *testing.T) {
	r := startedRig(t, script{onMessage: func(s *script, _ *ClientSession, _ string) {
		for id := range uint64(51) {
			s.schedule(id, 9000)
		}
		s.schedule(0, 8000)
	}})
	r.apply(messages(1, 1, "m"))
	assert.Equal(t, []string{"1: m", "too many timers"}, r.calls())
	assert.EqualValues(t, 8000, r.link.Progress().Deadline)
}

func TestTimersMatchASimpleModel(t *testing.T) {
	const seed = 1
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	type pending struct{ id, deadline, order int }
	model, order, fired := map[int]pending{}, 0, 0
	r := startedRig(t, script{onMessage: func(s *script, _ *ClientSession, _ string) {
		for range random.IntN(6) {
			id := random.IntN(30)
			if _, exists := model[id]; random.IntN(3) == 0 {
				require.Equal(t, exists, s.CancelTimer(0, uint64(id)))
				delete(model, id)
				continue
			}
			order++
			model[id] = pending{id, int(s.Time().UnixNano()) + random.IntN(40) - 5, order}
			s.schedule(uint64(id), int64(model[id].deadline))
		}
	}})
	for n := range uint64(2000) {
		r.time += random.Int64N(6)
		var want []string
		for _, p := range slices.SortedFunc(maps.Values(model), func(a, b pending) int { return cmp.Or(a.deadline-b.deadline, a.order-b.order) }) {
			if p.deadline <= int(r.time) {
				want = append(want, fmt.Sprint("timer ", p.id))
				delete(model, p.id)
			}
		}
		fired += len(want)
		r.apply(messages(1, n+1, "m"))
		require.Equal(t, append(want, "1: m"), r.calls())
	}
	assert.Greater(t, fired, 1000)
}
