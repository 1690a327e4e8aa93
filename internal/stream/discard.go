package stream

import (
	"github.com/lockstep-rsm/lockstep"
)

// Discard is a store of events that holds none and keeps none, for an agent that runs outside a node.
type Discard struct{}

// Join says that nothing is stored, so the agent keeps its own numbering.
func (Discard) Join(lockstep.Position, int64, map[string]uint64) lockstep.Position { return 0 }

// Reconcile returns its argument.
func (Discard) Reconcile(heads map[string]uint64) map[string]uint64 { return heads }

// Append does nothing.
func (Discard) Append([]Output) error { return nil }

// Sync does nothing.
func (Discard) Sync() error { return nil }
