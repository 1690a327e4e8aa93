package book

import (
	"cmp"
	"container/heap"
	"slices"
)

// level is the queue of orders at one price, oldest first. Between orders, no level is empty.
type level struct {
	price      int64
	head, tail ref
	place      int // in the ladder's rungs
}

// ladder holds the price levels of one side. Matching needs only the best level, so they are in a heap,
// whose cost depends neither on the spread of prices nor on the order in which they arrive.
type ladder struct {
	side    Side
	levels  pool[level]
	byPrice map[int64]ref // for look-up only: ranging over it would differ between replicas
	rungs   []rung        // a heap; levels.at(rungs[i].level).place == i
}

type rung struct {
	rank  int64
	level ref
}

// rank is lower for a price that trades sooner. Prices are positive, so negating one cannot overflow.
func (l *ladder) rank(price int64) int64 {
	if l.side == Buy {
		return -price
	}
	return price
}

// bestWithin returns the best level if an order of the other side with this limit reaches it, else nil.
func (l *ladder) bestWithin(limit int64) *level {
	if len(l.rungs) == 0 || l.rungs[0].rank > l.rank(limit) {
		return nil
	}
	return l.levels.at(l.rungs[0].level)
}

// open returns the level at price, making it if there is none.
func (l *ladder) open(price int64) ref {
	r, ok := l.byPrice[price]
	if !ok {
		place := len(l.rungs)
		r = l.levels.add(level{price: price, place: place})
		l.byPrice[price] = r
		l.rungs = append(l.rungs, rung{rank: l.rank(price), level: r})
		heap.Fix(l, place)
	}
	return r
}

func (l *ladder) close(r ref) {
	closing := l.levels.at(r)
	delete(l.byPrice, closing.price)
	heap.Remove(l, closing.place)
	l.levels.release(r)
}

// bestFirst returns a sorted copy of the rungs.
func (l *ladder) bestFirst() []rung {
	sorted := slices.Clone(l.rungs)
	slices.SortFunc(sorted, func(a, b rung) int { return cmp.Compare(a.rank, b.rank) })
	return sorted
}

func (l *ladder) Len() int { return len(l.rungs) }

func (l *ladder) Less(i, j int) bool { return l.rungs[i].rank < l.rungs[j].rank }

func (l *ladder) Swap(i, j int) {
	l.rungs[i], l.rungs[j] = l.rungs[j], l.rungs[i]
	l.levels.at(l.rungs[i].level).place = i
	l.levels.at(l.rungs[j].level).place = j
}

// Push is never called, and Pop returns nothing, because passing a rung as an interface would allocate.
func (l *ladder) Push(any) { panic("book: expected a rung to be added by open, got Push") }

func (l *ladder) Pop() any {
	l.rungs = l.rungs[:len(l.rungs)-1]
	return nil
}
