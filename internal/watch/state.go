package watch

import (
	"bytes"
	"slices"
	"strings"
)

// itemBytes is roughly what a frame adds to a name or a value.
const itemBytes = 32

// Value is one named thing. Its slices are shared, and never changed.
type Value struct {
	Name      string
	Version   uint64
	Data      []byte
	DependsOn []string
}

func (v Value) equal(other Value) bool {
	return v.Name == other.Name && v.Version == other.Version && bytes.Equal(v.Data, other.Data) && slices.Equal(v.DependsOn, other.DependsOn)
}

func (v Value) size() int {
	size := len(v.Name) + len(v.Data) + itemBytes
	for _, name := range v.DependsOn {
		size += len(name) + itemBytes
	}
	return size
}

// State is all of a topic at one version. It never changes, so a node's watchers share it.
type State struct {
	Version uint64
	// values is in the order of their names.
	values []Value
}

// NewState keeps values, whose names must differ.
func NewState(version uint64, values []Value) *State {
	slices.SortFunc(values, func(a, b Value) int { return strings.Compare(a.Name, b.Name) })
	return &State{Version: version, values: values}
}

func (s *State) find(name string) (int, bool) {
	return slices.BinarySearchFunc(s.values, name, func(v Value, name string) int { return strings.Compare(v.Name, name) })
}

// selection is the part of a state that some names cover, with all that it depends on. The zero value is empty.
type selection struct {
	state *State
	// picked and order are of indexes in the state. In order, each value follows those that it depends on.
	picked []bool
	order  []int32
	// absent is the names without a wildcard that the state lacks.
	absent []string
}

func (s *State) pick(names []string) selection {
	sel := selection{state: s, picked: make([]bool, len(s.values))}
	for _, name := range names {
		prefix, open := strings.CutSuffix(name, Wildcard)
		switch i, found := s.find(prefix); {
		case open:
			for ; i < len(s.values) && strings.HasPrefix(s.values[i].Name, prefix); i++ {
				sel.add(i)
			}
		case found:
			sel.add(i)
		case !slices.Contains(sel.absent, name):
			sel.absent = append(sel.absent, name)
		}
	}
	return sel
}

func (s *selection) add(i int) {
	if s.picked[i] {
		return
	}
	s.picked[i] = true
	for _, name := range s.state.values[i].DependsOn {
		if j, found := s.state.find(name); found {
			s.add(j)
		}
	}
	s.order = append(s.order, int32(i))
}

func (s selection) version() uint64 {
	if s.state == nil {
		return 0
	}
	return s.state.Version
}

func (s selection) get(name string) (Value, bool) {
	if s.state != nil {
		if i, found := s.state.find(name); found && s.picked[i] {
			return s.state.values[i], true
		}
	}
	return Value{}, false
}

// since returns the values that an earlier selection lacks or has otherwise, and the names that only it has.
func (s selection) since(old selection) (changed []Value, gone []string) {
	kept := 0
	for _, i := range s.order {
		v := s.state.values[i]
		was, had := old.get(v.Name)
		if had {
			kept++
		}
		if !had || !was.equal(v) {
			changed = append(changed, v)
		}
	}
	if kept == len(old.order) {
		return changed, nil
	}
	for _, i := range slices.Backward(old.order) {
		name := old.state.values[i].Name
		if _, has := s.get(name); !has {
			gone = append(gone, name)
		}
	}
	return changed, gone
}

func (s selection) values() []Value {
	all, _ := s.since(selection{})
	return all
}
