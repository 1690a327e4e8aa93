// Package liveconfig is the replicated configuration: named values, their history, and the rules for changing them.
// It is pure: the agent owns the present State, and hands it to the module to read.
package liveconfig

import (
	"slices"
	"strings"

	"github.com/lockstep-rsm/lockstep"
)

// State is the whole configuration at one moment. It never changes, nor does anything that it points to, so any
// goroutine may read it. A value that two states share is the same pointer. The zero value is empty.
type State struct {
	// Version is that of the latest change or, just after a restore, far above it.
	Version uint64
	// Decided counts the requests that were applied or refused. The outcomes of those up to Forgotten may be gone.
	Decided, Forgotten uint64
	// Base is the limits of a leader's file, and Limits is those in force: Base, with the reserved values on top.
	// Both are zero until the first term.
	Base, Limits lockstep.Limits

	values []*lockstep.Value // in the order of their names
	bytes  int               // of the values
	// history has the latest changes, and refusals the latest requests that changed nothing, oldest first.
	history, refusals []*Decision
	trimmed           uint64
}

// Len is the number of values.
func (s *State) Len() int { return len(s.values) }

func (s *State) find(name string) (int, bool) {
	return slices.BinarySearchFunc(s.values, name, func(v *lockstep.Value, name string) int { return strings.Compare(v.Name, name) })
}

// Get returns nil if there is no such value.
func (s *State) Get(name string) *lockstep.Value {
	if i, found := s.find(name); found {
		return s.values[i]
	}
	return nil
}

// List returns the values whose names have a prefix, in the order of their names. The slice is not the caller's.
func (s *State) List(prefix string) []*lockstep.Value {
	from, _ := s.find(prefix)
	to := from
	for to < len(s.values) && strings.HasPrefix(s.values[to].Name, prefix) {
		to++
	}
	return s.values[from:to:to]
}

// Closure returns the given values of this state and all that they depend on, each once, and each after its dependencies.
func (s *State) Closure(values []*lockstep.Value) []*lockstep.Value {
	ordered, seen := make([]*lockstep.Value, 0, len(values)), make(map[*lockstep.Value]bool, len(values))
	var visit func(*lockstep.Value)
	visit = func(v *lockstep.Value) {
		if seen[v] {
			return
		}
		seen[v] = true
		for _, name := range v.DependsOn {
			visit(s.Get(name))
		}
		ordered = append(ordered, v)
	}
	for _, v := range values {
		visit(v)
	}
	return ordered
}

// History returns the changes that are kept, oldest first: those to one name or, for "", to all.
func (s *State) History(name string) []lockstep.Change {
	changes := []lockstep.Change{}
	for _, d := range s.history {
		if name == "" || d.Change.Name == name {
			changes = append(changes, d.Change)
		}
	}
	return changes
}

// Trimmed is the version up to which changes have left the history.
func (s *State) Trimmed() uint64 { return s.trimmed }

func sizeOf(v *lockstep.Value) int {
	size := len(v.Name) + len(v.Text) + len(v.By)
	for _, name := range v.DependsOn {
		size += len(name)
	}
	return size
}
