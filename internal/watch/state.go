package watch

import (
	"slices"
	"strings"

	"github.com/lockstep-rsm/lockstep"
)

// itemBytes is roughly what a frame adds to a name or a value.
const itemBytes = 32

func sameValue(a, b *lockstep.Value) bool {
	return a == b || (a.Version == b.Version && a.Text == b.Text)
}

func sizeOf(v *lockstep.Value) int {
	size := len(v.Name) + len(v.Text) + len(v.By) + itemBytes
	for _, name := range v.DependsOn {
		size += len(name) + itemBytes
	}
	return size
}

// State is all of a topic at one version. It never changes, so a node's watchers share it.
type State struct {
	Version uint64
	// values is in the order of their names.
	values []*lockstep.Value
}

// NewState keeps values, which must be in the order of their names.
func NewState(version uint64, values []*lockstep.Value) *State {
	return &State{Version: version, values: values}
}

func (s *State) find(name string) (int, bool) {
	return slices.BinarySearchFunc(s.values, name, func(v *lockstep.Value, name string) int { return strings.Compare(v.Name, name) })
}

// Covers reports whether a name in a Want stands for a value's.
func Covers(wanted, name string) bool {
	prefix, open := strings.CutSuffix(wanted, Wildcard)
	return name == prefix || (open && strings.HasPrefix(name, prefix))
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

// get returns nil if the name is not selected. It looks at a guess of the index first, and returns the true one.
func (s selection) get(name string, guess int) (*lockstep.Value, int) {
	if s.state == nil {
		return nil, 0
	}
	i, found := guess, guess >= 0 && guess < len(s.picked) && s.state.values[guess].Name == name
	if !found {
		i, found = s.state.find(name)
	}
	if !found || !s.picked[i] {
		return nil, i
	}
	return s.state.values[i], i
}

// since returns the values that an earlier selection lacks or has otherwise, and the names that only it has.
func (s selection) since(old selection) (changed []*lockstep.Value, gone []string) {
	// Two states mostly list the same names, so one shift between their indexes holds for long stretches.
	kept, shift := 0, 0
	for _, i := range s.order {
		v := s.state.values[i]
		was, at := old.get(v.Name, int(i)+shift)
		shift = at - int(i)
		if was != nil {
			kept++
		}
		if was == nil || !sameValue(was, v) {
			changed = append(changed, v)
		}
	}
	for k := len(old.order) - 1; kept+len(gone) < len(old.order); k-- {
		i := int(old.order[k])
		name := old.state.values[i].Name
		is, at := s.get(name, i-shift)
		shift = i - at
		if is == nil {
			gone = append(gone, name)
		}
	}
	return changed, gone
}

func (s selection) values() []*lockstep.Value {
	all, _ := s.since(selection{})
	return all
}
