package canonical

import (
	"cmp"
	"iter"
	"reflect"

	"github.com/tidwall/btree"
)

// Map is a map that iterates in the order of its keys: a B-tree, by github.com/tidwall/btree. The zero value is
// empty. Do not copy one that is in use: in a map's values, hold it in a struct behind a pointer.
//
// A loop over it may set and delete. The loop then goes on from the next key that the Map has.
type Map[K cmp.Ordered, V any] struct {
	tree    btree.Map[K, V]
	changes uint64
}

// Len is the number of keys.
func (m *Map[K, V]) Len() int { return m.tree.Len() }

// Get returns a key's value, and whether it has one.
func (m *Map[K, V]) Get(key K) (V, bool) { return m.tree.Get(key) }

// Set adds or replaces a key's value.
func (m *Map[K, V]) Set(key K, value V) {
	m.changes++
	m.tree.Set(key, value)
}

// Delete removes a key, if it is there.
func (m *Map[K, V]) Delete(key K) {
	m.changes++
	m.tree.Delete(key)
}

// All yields the entries from the lowest key up.
func (m *Map[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		if key, _, ok := m.tree.Min(); ok {
			m.scan(m.tree.Ascend, key, yield)
		}
	}
}

// From yields the entries from a key up.
func (m *Map[K, V]) From(key K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) { m.scan(m.tree.Ascend, key, yield) }
}

// Backward yields the entries from the highest key down.
func (m *Map[K, V]) Backward() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		if key, _, ok := m.tree.Max(); ok {
			m.scan(m.tree.Descend, key, yield)
		}
	}
}

// scan seeks again after a change. What the tree's own scan would do then depends on its shape, and a
// tree that was loaded has another shape than one that grew.
func (m *Map[K, V]) scan(seek func(K, func(K, V) bool), from K, yield func(K, V) bool) {
	for begun, again := false, true; again; {
		changes := m.changes
		again = false
		seek(from, func(key K, value V) bool {
			if begun && key == from {
				return true
			}
			begun, from = true, key
			if !yield(key, value) {
				return false
			}
			again = m.changes != changes
			return !again
		})
	}
}

type entry[K, V any] struct {
	_     struct{} `cbor:",toarray"`
	Key   K
	Value V
}

// MarshalCBOR writes an array of pairs, in order.
func (m *Map[K, V]) MarshalCBOR() ([]byte, error) {
	entries := make([]entry[K, V], 0, m.Len())
	for key, value := range m.tree.Scan {
		entries = append(entries, entry[K, V]{Key: key, Value: value})
	}
	return encoding.Marshal(entries)
}

// UnmarshalCBOR replaces the entries.
func (m *Map[K, V]) UnmarshalCBOR(data []byte) error {
	var entries []entry[K, V]
	if err := decoding.Unmarshal(data, &entries); err != nil {
		return err
	}
	*m = Map[K, V]{}
	for _, e := range entries {
		m.tree.Load(e.Key, e.Value)
	}
	return nil
}

// orderedMap lets the checks look into any Map.
type orderedMap interface {
	types() (key, value reflect.Type)
	values(each func(reflect.Value))
}

func (*Map[K, V]) types() (key, value reflect.Type) {
	return reflect.TypeFor[K](), reflect.TypeFor[V]()
}

func (m *Map[K, V]) values(each func(reflect.Value)) {
	for _, value := range m.tree.Scan {
		each(reflect.ValueOf(value))
	}
}
