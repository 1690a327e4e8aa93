package cluster_test

import (
	"testing"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func TestTimersFireOnceAcrossSnapshotAndFailover(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.say(s, "timer 1 1h", "timer 2 3h", "timer 3 100h", "timer 4 5h")
		r.advanceClock(2 * time.Hour)
		r.expect(s, "fired 1")
		r.snapshot()
		r.say(s, "timer 3 2h", "timer 5 10h")

		old := r.Leader()
		r.Stop(old)
		r.advanceClock(4 * time.Hour)
		r.expect(s, "fired 2", "fired 3", "fired 4")

		r.Restart(r.Members()...)
		r.advanceClock(200 * time.Hour)
		r.expect(s, "fired 5")
		r.say(s, "no more")
		r.requireJournal("init", "open 1", "timer 1 1h", "timer 2 3h", "timer 3 100h", "timer 4 5h", "fired 1",
			"timer 3 2h", "timer 5 10h", "fired 2", "fired 3", "fired 4", "fired 5", "no more")
	})
}

func TestATimerThatRearmsItselfOutlivesRestarts(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		s := r.Dial()
		r.say(s, "every 1 1h")
		nextHour := func() {
			r.advanceClock(time.Hour)
			r.expect(s, "fired 1")
		}

		nextHour()
		r.Restart(1)
		nextHour()
		r.snapshot()
		r.Restart(1)
		nextHour()
		r.requireJournal("init", "open 1", "every 1 1h", "fired 1", "fired 1", "fired 1")
	})
}
