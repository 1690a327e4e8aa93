package canonical

import (
	"fmt"
	"reflect"
)

// sharingCheck looks for a struct or a map that the state reaches twice. It would load as two, which then drift apart.
type sharingCheck struct {
	hasReferences typeTable
	seen          map[reference]bool
	shared        reflect.Type
}

type reference struct {
	address uintptr
	to      reflect.Type
}

func checkSharing(hasReferences typeTable, state reflect.Value) error {
	s := sharingCheck{hasReferences: hasReferences, seen: map[reference]bool{}}
	s.walk(state.Elem())
	if s.shared != nil {
		return fmt.Errorf("the state holds one %v in two places, and it would load as two; hold it once, and its key elsewhere", s.shared)
	}
	return nil
}

func (s *sharingCheck) walk(v reflect.Value) {
	t := v.Type()
	if !s.hasReferences[t] || s.shared != nil {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		// Values of no size may all have one address.
		if !v.IsNil() && t.Elem().Size() > 0 {
			s.note(v)
			s.walk(v.Elem())
		}
	case reflect.Map:
		if !v.IsNil() {
			s.note(v)
		}
		//lockstep:ignore whether anything is seen twice does not depend on the order
		for entries := v.MapRange(); s.hasReferences[t.Elem()] && entries.Next(); {
			s.walk(entries.Value())
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			s.walk(v.Index(i))
		}
	default:
		s.walkStruct(v)
	}
}

func (s *sharingCheck) walkStruct(v reflect.Value) {
	if t := v.Type(); is[orderedMap](t) {
		copied := reflect.New(t)
		copied.Elem().Set(v)
		m := copied.Interface().(orderedMap)
		if _, value := m.types(); s.hasReferences[value] {
			m.values(s.walk)
		}
		return
	}
	for f, value := range v.Fields() {
		if !leftOut(f) {
			s.walk(value)
		}
	}
}

func (s *sharingCheck) note(v reflect.Value) {
	r := reference{v.Pointer(), v.Type()}
	if s.seen[r] {
		s.shared = v.Type()
	}
	s.seen[r] = true
}
