package liveconfig

import (
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
)

// Saved is all of a State that an image holds.
type Saved struct {
	Version, Trimmed, Decided, Forgotten uint64
	Base                                 lockstep.Limits
	Values                               []*lockstep.Value
	History, Refusals                    []*Decision
}

// Save shares the state's memory, which must not be changed.
func (s *State) Save() Saved {
	return Saved{
		Version: s.Version, Trimmed: s.trimmed, Decided: s.Decided, Forgotten: s.Forgotten, Base: s.Base,
		Values: s.values, History: s.history, Refusals: s.refusals,
	}
}

// Restore refuses what Decide could not have led to, as far as anything relies on that. It keeps saved's memory.
func Restore(saved Saved) (s *State, err error) {
	s = &State{
		Version: saved.Version, Decided: saved.Decided, Forgotten: saved.Forgotten, Base: saved.Base,
		values: saved.Values, history: saved.History, refusals: saved.Refusals, trimmed: saved.Trimmed,
	}
	if max(uint64(len(s.history)), s.trimmed) > s.Version || max(s.Version, s.Forgotten) > s.Decided || s.Decided > 1e18 {
		return nil, errors.New("a counter is out of range")
	}
	for _, d := range s.history {
		if err := checkValue(&d.Change.Value); err != nil {
			return nil, err
		}
	}
	for i, v := range s.values {
		if err := checkValue(v); err != nil {
			return nil, err
		}
		if i > 0 && s.values[i-1].Name >= v.Name {
			return nil, fmt.Errorf("%s follows %s", v.Name, s.values[i-1].Name)
		}
		s.bytes += sizeOf(v)
	}
	if err := s.checkGraph(); err != nil {
		return nil, err
	}
	s.Limits, err = s.overlay(s.Base)
	if err != nil && len(s.List(Reserved)) > 0 {
		return nil, err
	}
	return s, nil
}

func checkValue(v *lockstep.Value) error {
	return (&batch.ConfigChange{Name: v.Name, Text: v.Text, DependsOn: v.DependsOn, Principal: v.By}).Check()
}

func (s *State) checkGraph() error {
	for _, v := range s.values {
		for _, name := range v.DependsOn {
			if s.Get(name) == nil {
				return fmt.Errorf("%s depends on %s, which does not exist", v.Name, name)
			}
		}
	}
	placed := make(map[string]bool, len(s.values))
	for _, v := range s.Closure(s.values) {
		for _, name := range v.DependsOn {
			if !placed[name] {
				return fmt.Errorf("%s and %s are in a cycle", v.Name, name)
			}
		}
		placed[v.Name] = true
	}
	return nil
}
