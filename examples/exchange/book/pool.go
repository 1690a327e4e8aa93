package book

// Ref is the place of an order, for as long as it rests. Unlike a pointer, it gives the garbage collector
// no chain to follow in a book of millions. Its value differs between replicas, so it must decide nothing.
type Ref uint32

// None is the Ref of nothing.
const None Ref = 0

// pool stores values, and reuses the places of those released.
type pool[T any] struct {
	items []T
	free  []Ref
}

// add returns the place of a zero value.
func (p *pool[T]) add() Ref {
	if last := len(p.free) - 1; last >= 0 {
		r := p.free[last]
		p.free = p.free[:last]
		return r
	}
	p.items = append(p.items, *new(T))
	return Ref(len(p.items))
}

// at returns a pointer that is valid until the next add.
func (p *pool[T]) at(r Ref) *T { return &p.items[r-1] }

func (p *pool[T]) release(r Ref) {
	*p.at(r) = *new(T)
	p.free = append(p.free, r)
}
