// Package lookup is a map for integer keys that tend to lie close together, as order ids and prices do.
//
// Most keys are found at an index in a slice, with no hashing. Those that collide there go to a Go map. So keys that
// a client chooses to collide cost a little more than they would in a Go map, and no more than that.
package lookup

const (
	minSlots = 8
	// maxSlots bounds the pause in which a Map grows.
	maxSlots = 1 << 16
)

// Map is for one goroutine at a time. Its zero value is empty. It cannot be ranged over, so where it keeps a key,
// which differs between replicas, decides nothing.
type Map[K ~int64 | ~uint64, V ~uint32] struct {
	slots []slot[K, V] // none, or a power of two
	// spilled has the keys whose slot a later key has taken. No key is both there and in its slot.
	spilled map[K]V
	count   int
}

// slot has 16 bytes, because most of the cost of a look-up is its cache miss.
type slot[K, V any] struct {
	key   K
	value V // 0 if the slot is free
	// spills counts the keys of this slot that are in spilled.
	spills uint32
}

// Len returns the number of keys.
func (m *Map[K, V]) Len() int { return m.count }

// slot keeps neighbours together. It also moves apart keys that differ only in their upper half, such as ids that
// begin with a trader's number.
func (m *Map[K, V]) slot(key K) *slot[K, V] {
	const stride = 40503 // odd, and far from any power of two
	n := uint64(key)
	return &m.slots[(n+n>>32*stride)&uint64(len(m.slots)-1)]
}

// Get returns the value of a key, or 0 if it is absent.
func (m *Map[K, V]) Get(key K) V {
	if m.count == 0 {
		return 0
	}
	switch s := m.slot(key); {
	case s.key == key && s.value != 0:
		return s.value
	case s.spills > 0:
		return m.spilled[key]
	}
	return 0
}

// Add adds a key, which must be absent. The value must not be 0.
func (m *Map[K, V]) Add(key K, value V) {
	m.count++
	if m.count > len(m.slots) && len(m.slots) < maxSlots {
		m.grow()
	}
	s := m.slot(key)
	if s.value != 0 {
		m.spilled[s.key] = s.value
		s.spills++
	}
	s.key, s.value = key, value
}

// Delete removes a key, which must be present.
func (m *Map[K, V]) Delete(key K) {
	m.count--
	if s := m.slot(key); s.key == key && s.value != 0 {
		s.value = 0
	} else {
		delete(m.spilled, key)
		s.spills--
	}
}

// grow doubles the slots. Each old slot becomes two, so keys that had slots of their own still have.
func (m *Map[K, V]) grow() {
	old := m.slots
	m.slots = make([]slot[K, V], max(minSlots, 2*len(old)))
	if m.spilled == nil {
		m.spilled = map[K]V{}
	}
	for _, o := range old {
		if o.value != 0 {
			s := m.slot(o.key)
			s.key, s.value = o.key, o.value
		}
	}
	for key := range m.spilled {
		m.slot(key).spills++
	}
}
