//go:build !linux

package timesync

import "time"

// timeAsleep is unknown, so a sleep looks like a step of the wall clock.
func timeAsleep() time.Duration { return 0 }
