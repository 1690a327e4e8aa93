// Package liveconfig is the replicated configuration: named values, their history, and the rules for changing them.
// It is pure: the agent owns the present State, and hands it to the module to read.
package liveconfig

import (
	"slices"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Value is a named value as its latest change left it.
type Value struct {
	Name string `json:"name"`
	Text string `json:"value"`
	// DependsOn names values that exist for as long as this one does.
	DependsOn []string `json:"depends_on,omitempty"`
	// Version is the number of that change. Changes to all values are counted together, from 1, so a name that is
	// deleted and set again never repeats a version.
	Version uint64 `json:"version"`
	// Position and Time are those of the entry that made the change, and By is the principal that asked for it.
	Position ids.Position `json:"position"`
	Time     time.Time    `json:"time"`
	By       string       `json:"by"`
}

// Change is an item of the history. If Deleted is set, the Value has no Text and no dependencies.
type Change struct {
	Value
	Deleted bool `json:"deleted,omitempty"`
}

// State is the whole configuration at one moment. It never changes, nor does anything that it points to, so any
// goroutine may read it. A value that two states share is the same pointer. The zero value is empty.
type State struct {
	// Version is that of the latest change or, just after a restore, far above it.
	Version uint64
	// Decided counts the requests that were applied or refused. The outcomes of those up to Forgotten may be gone.
	Decided, Forgotten uint64
	// Base is the limits of a leader's file, and Limits is those in force: Base, with the reserved values on top.
	// Both are zero until the first term.
	Base, Limits batch.Limits

	values []*Value // in the order of their names
	bytes  int      // of the values
	// history has the latest changes, and refusals the latest requests that changed nothing, oldest first.
	history, refusals []*Decision
	trimmed           uint64
}

// Len is the number of values.
func (s *State) Len() int { return len(s.values) }

func (s *State) find(name string) (int, bool) {
	return slices.BinarySearchFunc(s.values, name, func(v *Value, name string) int { return strings.Compare(v.Name, name) })
}

// Get returns nil if there is no such value.
func (s *State) Get(name string) *Value {
	if i, found := s.find(name); found {
		return s.values[i]
	}
	return nil
}

// List returns the values whose names have a prefix, in the order of their names. The slice is not the caller's.
func (s *State) List(prefix string) []*Value {
	from, _ := s.find(prefix)
	to := from
	for to < len(s.values) && strings.HasPrefix(s.values[to].Name, prefix) {
		to++
	}
	return s.values[from:to:to]
}

// Closure returns the given values of this state and all that they depend on, each once, and each after its dependencies.
func (s *State) Closure(values []*Value) []*Value {
	ordered, seen := make([]*Value, 0, len(values)), make(map[*Value]bool, len(values))
	var visit func(*Value)
	visit = func(v *Value) {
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
func (s *State) History(name string) []Change {
	changes := []Change{}
	for _, d := range s.history {
		if name == "" || d.Change.Name == name {
			changes = append(changes, d.Change)
		}
	}
	return changes
}

// Trimmed is the version up to which changes have left the history.
func (s *State) Trimmed() uint64 { return s.trimmed }

func (v *Value) size() int {
	size := len(v.Name) + len(v.Text) + len(v.By)
	for _, name := range v.DependsOn {
		size += len(name)
	}
	return size
}
