package book

import "github.com/lockstep-rsm/lockstep/examples/exchange/trading"

// Book holds resting orders, each with a T of its user's. It is for one goroutine at a time.
// Its user sees to it that prices and quantities are positive, and that a level's sum fits in an int64.
type Book[T any] struct {
	bids, asks ladder
	orders     pool[Order[T]]
}

// Order is a resting order. Only the book may change its Side, Price and Quantity.
type Order[T any] struct {
	Terms           T
	Price, Quantity int64
	level           Ref
	older, newer    Ref
	Side            trading.Side
}

// New returns an empty book.
func New[T any]() *Book[T] {
	return &Book[T]{bids: newLadder(trading.Buy), asks: newLadder(trading.Sell)}
}

// At returns a pointer that is valid until the next Add, or until the order is gone.
func (b *Book[T]) At(r Ref) *Order[T] { return b.orders.at(r) }

// Add puts an order last at its price. It also returns the level as it now is.
func (b *Book[T]) Add(side trading.Side, price, quantity int64, terms T) (Ref, trading.Level) {
	ladder := b.ladder(side)
	at := ladder.open(price)
	queue := ladder.levels.at(at)
	r := b.orders.add()
	order := b.At(r)
	order.Terms, order.Side, order.Price, order.Quantity = terms, side, price, quantity
	order.level, order.older = at, queue.tail
	if queue.tail == None {
		queue.head = r
	} else {
		b.At(queue.tail).newer = r
	}
	queue.tail = r
	queue.Quantity += quantity
	return r, queue.Level
}

// Take takes up to all of an order's quantity, and returns its level as it now is. An order with none left is gone.
func (b *Book[T]) Take(r Ref, quantity int64) trading.Level {
	order := b.At(r)
	ladder := b.ladder(order.Side)
	queue := ladder.levels.at(order.level)
	order.Quantity -= quantity
	queue.Quantity -= quantity
	left := queue.Level
	if order.Quantity > 0 {
		return left
	}
	if order.older == None {
		queue.head = order.newer
	} else {
		b.At(order.older).newer = order.newer
	}
	if order.newer == None {
		queue.tail = order.older
	} else {
		b.At(order.newer).older = order.older
	}
	if queue.head == None {
		ladder.close(order.level)
	}
	b.orders.release(r)
	return left
}

// First returns the order of a side that trades first, if an order of the other side with this limit reaches it.
func (b *Book[T]) First(side trading.Side, limit int64) Ref {
	ladder := b.ladder(side)
	return headWithin(ladder, ladder.best, limit)
}

// Next returns the order that trades after r, if the limit reaches it.
func (b *Book[T]) Next(r Ref, limit int64) Ref {
	order := b.At(r)
	if order.newer != None {
		return order.newer
	}
	ladder := b.ladder(order.Side)
	return headWithin(ladder, ladder.after(order.Price), limit)
}

func headWithin(l *ladder, r Ref, limit int64) Ref {
	if r == None || l.rank(l.levels.at(r).Price) > l.rank(limit) {
		return None
	}
	return l.levels.at(r).head
}

// Levels returns up to n levels of a side, best first: those beyond a price, or from the best if that is 0.
func (b *Book[T]) Levels(side trading.Side, beyond int64, n int) (levels []trading.Level) {
	ladder := b.ladder(side)
	r := ladder.best
	if beyond > 0 {
		r = ladder.after(beyond)
	}
	for ; r != None && len(levels) < n; r = ladder.after(ladder.levels.at(r).Price) {
		levels = append(levels, ladder.levels.at(r).Level)
	}
	return levels
}

func (b *Book[T]) ladder(side trading.Side) *ladder {
	if side == trading.Buy {
		return &b.bids
	}
	return &b.asks
}
