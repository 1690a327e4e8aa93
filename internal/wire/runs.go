package wire

import "github.com/lockstep-rsm/lockstep/internal/run"

const (
	// RunBytes is the size at which a sender ends a run, if the receiver's limit on frames allows for that.
	RunBytes = 256 << 10
	// safeRunBytes is the size at which a run must end to fit a frame whatever its last item is.
	safeRunBytes = 64 << 10
)

// NextRun reads the run for one frame, and moves the cursor past it. The run ends with the item that uses up the
// credit, if not earlier, and its frame is within FrameBytes(maxMessageBytes). read is like run.Queue.Read.
func NextRun(read func(*run.Cursor, int) run.Run, c *run.Cursor, credit uint64, maxMessageBytes int) run.Run {
	start := *c
	r := read(c, int(min(credit, RunBytes, uint64(safeRunBytes+maxMessageBytes/2))))
	if len(r.Bytes) > safeRunBytes+maxMessageBytes {
		*c = start
		r = read(c, int(min(credit, safeRunBytes)))
	}
	return r
}
