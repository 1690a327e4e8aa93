package ids

import (
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// IncarnationRandomBits is how many low bits of an incarnation are random. The bits above them count milliseconds.
const IncarnationRandomBits = 22

// Began is the cluster time at which an incarnation was drawn, to the millisecond.
func Began(i lockstep.Incarnation) time.Time {
	return time.UnixMilli(int64(i >> IncarnationRandomBits)).UTC()
}
