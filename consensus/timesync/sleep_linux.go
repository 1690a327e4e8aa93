package timesync

import (
	"time"

	"golang.org/x/sys/unix"
)

// timeAsleep is how long the machine has been suspended since its boot, which Go's monotonic clock leaves out.
// The clocks are read in the order in which a delay between the two can only make the result too small.
func timeAsleep() time.Duration {
	var all, awake unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &all) != nil || unix.ClockGettime(unix.CLOCK_MONOTONIC, &awake) != nil {
		return 0
	}
	return time.Duration(all.Nano() - awake.Nano())
}
