package clock

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
)

const (
	epoch = int64(1.8e18)
	year  = 365 * 24 * time.Hour
	tick  = 250 * time.Millisecond
)

// world is members that read each other's clocks at every tick. The leader logs its time.
type world struct {
	t       *testing.T
	now     Instant
	voters  []lockstep.MemberID
	clocks  map[lockstep.MemberID]*Clock
	offsets map[lockstep.MemberID]time.Duration
	leader  lockstep.MemberID
	logged  int64
}

func newWorld(t *testing.T, members int) *world {
	w := &world{t: t, clocks: map[lockstep.MemberID]*Clock{}, offsets: map[lockstep.MemberID]time.Duration{}, leader: 1}
	for id := range lockstep.MemberID(members) {
		w.voters = append(w.voters, id+1)
	}
	w.restart(w.voters...)
	return w
}

func (w *world) restart(members ...lockstep.MemberID) {
	for _, id := range members {
		w.clocks[id] = New(id)
	}
}

func (w *world) step(by time.Duration, members ...lockstep.MemberID) {
	for _, id := range members {
		w.offsets[id] = by
	}
}

// pass also requires that time never stands still.
func (w *world) pass(d time.Duration) {
	for range d / tick {
		w.now += Instant(tick)
		for _, id := range w.voters {
			c := w.clocks[id]
			if c == nil {
				continue
			}
			for from, theirs := range w.clocks {
				c.Hear(from, theirs.Reading(w.now, epoch+int64(w.now)+int64(w.offsets[from])), w.now, w.now)
			}
			c.Logged(w.now, w.logged)
			c.Steer(w.now, w.voters, id == w.leader)
		}
		if t, started := w.clocks[w.leader].Now(w.now); started {
			require.Greater(w.t, t, w.logged)
			w.logged = t
		}
	}
}

// ahead is how far cluster time is from the true time.
func (w *world) ahead() time.Duration { return time.Duration(w.logged - epoch - int64(w.now)) }

func TestNoSingleClockMovesClusterTime(t *testing.T) {
	for _, by := range []time.Duration{year, -year, 3 * time.Second} {
		for wrong := range lockstep.MemberID(3) {
			w := newWorld(t, 3)
			w.step(by, wrong+1)
			w.pass(2 * StepDelay)
			assert.Zero(t, w.ahead())
			assert.Equal(t, by, w.clocks[wrong+1].Skew())

			delete(w.clocks, 3) // of two clocks that differ, neither is believed
			w.pass(2 * StepDelay)
			assert.Zero(t, w.ahead())
		}
	}
}

func TestAShortJumpOfAllClocksIsIgnoredEvenByALeaderThatRestartsInIt(t *testing.T) {
	for _, members := range []int{1, 3} {
		w := newWorld(t, members)
		w.pass(time.Second)
		w.step(year, w.voters...)
		if members > 1 {
			w.restart(1, 2)
		}
		w.pass(3 * time.Second)
		assert.Less(t, w.ahead(), 50*time.Millisecond)
		w.step(0, w.voters...)
		w.pass(10 * time.Second)
		assert.Zero(t, w.ahead())
	}
}

func TestAMajoritysStepIsTakenAsFarAsItHasLasted(t *testing.T) {
	w := newWorld(t, 3)
	w.pass(time.Second)
	w.step(time.Hour, 2, 3)
	w.pass(StepDelay - time.Second)
	assert.Less(t, w.ahead(), StepDelay/slewDivisor)
	w.step(year, 2, 3)
	w.leader = 2
	w.pass(3 * time.Second)
	assert.InDelta(t, time.Hour, w.ahead(), float64(time.Second))
}

func TestAnOperatorsWordNeedsFreshReadingsOfAMajority(t *testing.T) {
	w := newWorld(t, 3)
	w.pass(time.Second)
	w.step(time.Hour, w.voters...)
	asked := w.now + 1
	assert.False(t, w.clocks[1].Accept(w.now, asked))
	w.pass(tick)
	assert.True(t, w.clocks[1].Accept(w.now, asked))
	w.pass(time.Second)
	w.leader = 3
	w.pass(time.Second)
	assert.InDelta(t, time.Hour, w.ahead(), float64(tick)) // the time in the log is a tick old
}

func TestAClusterThatHasBeenDownCatchesUpAtOnceAndNotByOneClock(t *testing.T) {
	w := newWorld(t, 3)
	w.pass(time.Second)
	w.now += Instant(time.Hour)
	clear(w.clocks)
	w.restart(1)
	w.step(year, 1)
	w.pass(time.Second)
	_, started := w.clocks[1].Now(w.now)
	assert.False(t, started)
	w.restart(2)
	w.pass(tick)
	assert.Zero(t, w.ahead())
}

func TestTimeThatIsStoredInTheFutureRunsALittleSlow(t *testing.T) {
	w := newWorld(t, 3)
	w.logged = epoch + int64(year)
	for _, c := range w.clocks {
		c.Logged(0, w.logged+1)
	}
	w.pass(100 * time.Second)
	assert.InDelta(t, year-time.Second, w.ahead(), float64(2*tick))
}

func TestAMemberWhoseOwnPaceHasFailedGoesByTheOthers(t *testing.T) {
	for _, by := range []time.Duration{time.Hour, -time.Hour} {
		w := newWorld(t, 3)
		w.pass(time.Second)
		w.clocks[2].base += int64(by)
		w.pass(tick)
		w.leader = 2
		w.pass(time.Second)
		assert.Less(t, w.ahead().Abs(), tick)
	}
}

func TestTwoClocksThatNeverAgreedCannotJumpTogether(t *testing.T) {
	w := newWorld(t, 3)
	delete(w.clocks, 3)
	w.step(time.Minute, 2)
	w.pass(time.Second)
	w.step(year, 1, 2)
	w.pass(3 * time.Second)
	assert.Less(t, w.ahead(), time.Second)
}

func TestSlowAnswersDoNotMoveClusterTime(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	w := newWorld(t, 3)
	w.pass(time.Second)
	c := w.clocks[1]
	for range 1000 {
		w.now += Instant(tick)
		c.Hear(1, c.Reading(w.now, epoch+int64(w.now)), w.now, w.now)
		for _, peer := range w.voters[1:] {
			read := w.now - Instant(random.Int64N(int64(time.Second)))
			c.Hear(peer, Reading{Wall: epoch + int64(read), Time: epoch + int64(read)}, read-Instant(random.Int64N(1000)), w.now)
		}
		c.Steer(w.now, w.voters, true)
		now, _ := c.Now(w.now)
		require.Equal(t, epoch+int64(w.now), now)
	}
}
