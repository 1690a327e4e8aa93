package book

// ref is a place in a pool. Unlike a pointer, it gives the garbage collector nothing to follow in a
// book of millions of orders.
type ref uint32

// none is the ref of nothing: no pool hands it out.
const none ref = 0

// pool stores values, and reuses the places of those released.
type pool[T any] struct {
	items []T
	free  []ref
}

func (p *pool[T]) add(item T) ref {
	if last := len(p.free) - 1; last >= 0 {
		r := p.free[last]
		p.free = p.free[:last]
		*p.at(r) = item
		return r
	}
	p.items = append(p.items, item)
	return ref(len(p.items))
}

// at returns a pointer that is valid until the next add.
func (p *pool[T]) at(r ref) *T { return &p.items[r-1] }

func (p *pool[T]) release(r ref) { p.free = append(p.free, r) }
