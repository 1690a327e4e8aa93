package control

import (
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep"
)

// Query is a client's read-only request on its way to the agent, which answers once it has applied Position.
type Query struct {
	Position  lockstep.Position
	Principal string
	Admin     bool
	Request   []byte
	// Answered must have room for one.
	Answered chan Answer

	// Computed is set once the answer only waits for its position to be released.
	Computed atomic.Bool

	claimed atomic.Bool
}

// Claim returns true for its first caller: the agent, which then answers, or the module, which gives up.
func (q *Query) Claim() bool { return q.claimed.CompareAndSwap(false, true) }

// Answer has an Error, or else the service's payload and the state that it reflects.
type Answer struct {
	Error string
	// Panic is for the node's log.
	Panic string

	Payload  []byte
	Position lockstep.Position
	Time     int64
	// Cursors maps streams to the numbers of their last events.
	Cursors map[string]uint64
}
