package service

import (
	"cmp"
	"fmt"
	"maps"
	"math"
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

func TestChainsAreSortedWhateverTheSpreadOfTheirDeadlines(t *testing.T) {
	const seed = 3
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	spreads := map[string]func() int64{
		"one":      func() int64 { return 7 },
		"shared":   func() int64 { return random.Int64N(100) - 50 },
		"any":      func() int64 { return int64(random.Uint64()) },
		"skewed":   func() int64 { return random.Int64() >> random.IntN(63) },
		"extremes": func() int64 { return []int64{math.MinInt64, 0, math.MaxInt64}[random.IntN(3)] },
	}
	for _, name := range slices.Sorted(maps.Keys(spreads)) {
		for _, count := range []int{0, fewChains, fewChains + 1, 5000} {
			var chains []chain
			for _, order := range random.Perm(count) {
				first := &timer{timerRecord: timerRecord{Deadline: spreads[name](), Order: uint64(order)}}
				chains = append(chains, chain{deadline: first.Deadline, first: first})
			}
			want := slices.SortedFunc(slices.Values(chains), chain.compare)
			sortChains(chains)
			assert.True(t, slices.EqualFunc(want, chains, func(a, b chain) bool { return a.first == b.first }), "%d of %s", count, name)
		}
	}
}

// The deadlines are few enough to be shared, and too many for the table of recent ones. So one deadline has several chains.
func TestTheQueueMatchesASortedListWhileHooksChangeIt(t *testing.T) {
	const seed = 2
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	q, model := timerQueue{byKey: map[timerKey]*timer{}}, map[timerKey]timerRecord{}
	var now int64
	change := func() {
		key := timerKey{ID: random.Uint64N(1500)}
		_, exists := model[key]
		require.Equal(t, exists, q.has(key))
		if random.IntN(4) == 0 {
			require.Equal(t, exists, q.cancel(key))
			delete(model, key)
			return
		}
		model[key] = timerRecord{Key: key, Deadline: now - 3 + random.Int64N([]int64{8, 600}[random.IntN(2)]), Order: q.nextOrder}
		q.schedule(key, model[key].Deadline)
	}
	bursts := 0
	for range 500 {
		for range random.IntN(100) {
			change()
		}
		sorted := slices.SortedFunc(maps.Values(model), compareTimers)
		require.True(t, slices.Equal(sorted, q.inOrder()))
		require.Len(t, sorted, q.count)

		now += random.Int64N(8)
		if random.IntN(20) == 0 {
			now += random.Int64N(700)
		}
		q.takeDue(now)
		if len(q.due) > placeAhead {
			bursts++
		}
		for _, want := range sorted {
			if want.Deadline <= now && model[want.Key] == want {
				got, _ := q.nextDue()
				require.Equal(t, want, got)
				delete(model, want.Key)
				change()
			}
		}
		_, more := q.nextDue()
		require.False(t, more)
	}
	assert.Greater(t, bursts, 10)
	assert.Less(t, len(q.byKey), 1500, "the memory of timers that are over is used again")
}
