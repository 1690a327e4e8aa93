package book

// Book holds the resting orders. Between orders, its best bid is below its best offer.
// It is for one goroutine at a time.
type Book struct {
	bids, asks ladder
	orders     pool[resting]
	byID       map[OrderID]ref // for look-up only: ranging over it would differ between replicas
	capacity   int
}

// resting is an order in its level's queue. Its quantity is positive.
type resting struct {
	id           OrderID
	quantity     int64
	level        ref
	older, newer ref
	side         Side
}

// Empty returns a book with no orders.
func Empty() *Book {
	return &Book{
		bids:     ladder{side: Buy, byPrice: map[int64]ref{}},
		asks:     ladder{side: Sell, byPrice: map[int64]ref{}},
		byID:     map[OrderID]ref{},
		capacity: MaxResting,
	}
}

// Len returns the number of resting orders.
func (b *Book) Len() int { return len(b.byID) }

// Apply carries out o, whatever its fields hold, and calls report for each event in order: at least once.
// report must not use the book.
func (b *Book) Apply(o Order, report func(Report)) {
	r := b.byID[o.ID]
	if reason := b.objection(o, r != none); reason != NoReason {
		report(Report{Event: Rejected, ID: o.ID, Reason: reason})
		return
	}
	switch o.Action {
	case New:
		b.enter(o, Accepted, report)
	case Modify:
		b.remove(r)
		o.TimeInForce = Day
		b.enter(o, Modified, report)
	case Cancel:
		report(b.describe(r, Cancelled))
		b.remove(r)
	case Reduce:
		order := b.orders.at(r)
		order.quantity -= min(o.Quantity, order.quantity)
		report(b.describe(r, Reduced))
		if order.quantity == 0 {
			b.remove(r)
		}
	}
}

// objection holds every check, so that an order is either refused whole or carried out whole.
func (b *Book) objection(o Order, isResting bool) Reason {
	switch flaw := o.flaw(); {
	case flaw != NoReason:
		return flaw
	case o.Action != New && !isResting:
		return NotResting
	case o.Action == New && isResting:
		return DuplicateID
	case o.Action == New && o.TimeInForce == Day && b.Len() >= b.capacity:
		return BookFull
	}
	return NoReason
}

func (b *Book) enter(o Order, event Event, report func(Report)) {
	report(Report{Event: event, ID: o.ID, Side: o.Side, Price: o.Price, Quantity: o.Quantity})
	makers := b.ladder(o.Side.opposite())
	for o.Quantity > 0 {
		best := makers.bestWithin(o.Price)
		if best == nil {
			break
		}
		maker := b.orders.at(best.head)
		fill := min(o.Quantity, maker.quantity)
		o.Quantity -= fill
		maker.quantity -= fill
		report(Report{Event: Trade, ID: o.ID, Side: o.Side, Price: best.price, Quantity: fill, Maker: maker.id})
		if maker.quantity == 0 {
			b.remove(best.head)
		}
	}
	switch {
	case o.Quantity == 0:
	case o.TimeInForce == IOC:
		report(Report{Event: Cancelled, ID: o.ID, Side: o.Side, Price: o.Price, Quantity: o.Quantity})
	default:
		b.rest(o)
	}
}

func (b *Book) rest(o Order) {
	ladder := b.ladder(o.Side)
	at := ladder.open(o.Price)
	queue := ladder.levels.at(at)
	r := b.orders.add(resting{id: o.ID, quantity: o.Quantity, side: o.Side, level: at, older: queue.tail})
	if queue.tail == none {
		queue.head = r
	} else {
		b.orders.at(queue.tail).newer = r
	}
	queue.tail = r
	b.byID[o.ID] = r
}

func (b *Book) remove(r ref) {
	order := b.orders.at(r)
	ladder := b.ladder(order.side)
	queue := ladder.levels.at(order.level)
	if order.older == none {
		queue.head = order.newer
	} else {
		b.orders.at(order.older).newer = order.newer
	}
	if order.newer == none {
		queue.tail = order.older
	} else {
		b.orders.at(order.newer).older = order.older
	}
	if queue.head == none {
		ladder.close(order.level)
	}
	delete(b.byID, order.id)
	b.orders.release(r)
}

func (b *Book) describe(r ref, event Event) Report {
	order := b.orders.at(r)
	price := b.ladder(order.side).levels.at(order.level).price
	return Report{Event: event, ID: order.id, Side: order.side, Price: price, Quantity: order.quantity}
}

func (b *Book) ladder(side Side) *ladder {
	if side == Buy {
		return &b.bids
	}
	return &b.asks
}
