package service

import (
	"cmp"
	"slices"
)

type timerKey struct {
	Kind uint32
	ID   uint64
}

// timerRecord is a timer as an image stores it. Order counts every scheduling in the cluster's life.
type timerRecord struct {
	Key      timerKey
	Deadline int64
	Order    uint64
}

func compareTimers(a, b timerRecord) int {
	return cmp.Or(cmp.Compare(a.Deadline, b.Deadline), cmp.Compare(a.Order, b.Order))
}

// timer is a link in a chain: timers of one deadline, in the order of their scheduling. Only the first of a chain is
// in the heap, so a million timers for the close of a market fire with no work on the heap.
type timer struct {
	timerRecord
	previous, next *timer
	// place is where the first of a chain is kept: its index in the heap, or in the list of due chains once
	// placeDue has come to it.
	place uint32
	// pending is cleared when the timer fires or is cancelled. spare is set while it is in the list of spares.
	pending, spare bool
	nextSpare      *timer
}

const (
	// recentBits sizes the table that finds a chain by its deadline.
	recentBits = 8
	// Due chains are a burst if they are more than minBurst, and more than one in burstShare of the heap. Building the
	// heap anew without them is then cheaper than removing each.
	minBurst, burstShare = 64, 16
	// placeAhead due chains are placed at a time. Their cache misses overlap, and they are still cached when they fire.
	placeAhead = 128
)

// timerQueue holds the pending timers. How they are chained depends on a replica's past, and nothing that it returns does.
//
// Invariant: the chains of one deadline do not overlap in order, since only the newest of them grows.
type timerQueue struct {
	heap timerHeap
	// due has the chains that takeDue has moved out of the heap, in firing order. Those before fired are used up, and
	// those before placed know their place. The first timer of a chain that has none left is nil.
	due           []chain
	fired, placed int
	// recent has, by a hash of the deadline, the newest timer of some deadlines that are in the heap.
	recent [1 << recentBits]*timer

	// byKey also has the timers that are no longer pending. Each leaves it only when its memory is used again, which
	// keeps the map's cache misses out of a burst.
	byKey map[timerKey]*timer
	// spares lists those timers, and some that have been scheduled again since.
	spares    *timer
	count     int
	nextOrder uint64
}

func (q *timerQueue) has(key timerKey) bool {
	t := q.byKey[key]
	return t != nil && t.pending
}

func (q *timerQueue) schedule(key timerKey, deadline int64) {
	q.insert(timerRecord{Key: key, Deadline: deadline, Order: q.nextOrder})
	q.nextOrder++
}

// insert takes a record whose order is above that of every other with its deadline.
func (q *timerQueue) insert(record timerRecord) {
	t := q.byKey[record.Key]
	if t == nil {
		t = q.allocate()
		q.byKey[record.Key] = t
	} else if t.pending {
		q.unlink(t)
	}
	t.timerRecord, t.pending = record, true
	q.count++
	recent := q.recentOf(t.Deadline)
	if last := *recent; last != nil && last.Deadline == t.Deadline {
		last.next, t.previous = t, last
	} else {
		q.heap.push(t)
	}
	*recent = t
}

func (q *timerQueue) allocate() *timer {
	for q.spares != nil {
		t := q.spares
		q.spares, t.nextSpare, t.spare = t.nextSpare, nil, false
		if !t.pending {
			delete(q.byKey, t.Key)
			return t
		}
	}
	return new(timer)
}

func (q *timerQueue) recentOf(deadline int64) **timer {
	return &q.recent[uint64(deadline)*0x9e3779b97f4a7c15>>(64-recentBits)]
}

func (q *timerQueue) cancel(key timerKey) bool {
	t := q.byKey[key]
	if t == nil || !t.pending {
		return false
	}
	q.retire(t)
	return true
}

func (q *timerQueue) retire(t *timer) {
	q.unlink(t)
	if !t.spare {
		q.spares, t.nextSpare, t.spare = t, q.spares, true
	}
}

func (q *timerQueue) unlink(t *timer) {
	if recent := q.recentOf(t.Deadline); *recent == t {
		*recent = t.previous
	}
	switch {
	case t.previous != nil:
		t.previous.next = t.next
	case startsAt(q.due, t):
		q.due[t.place].first = t.next
	case !startsAt(q.heap, t):
		// A hook has cancelled or moved a timer that is far ahead in a burst.
		q.placeDue(len(q.due))
		q.due[t.place].first = t.next
	case t.next != nil:
		q.heap[t.place].first = t.next
	default:
		q.heap.remove(int(t.place))
	}
	if t.next != nil {
		t.next.previous, t.next.place = t.previous, t.place
	}
	t.previous, t.next, t.pending = nil, nil, false
	q.count--
}

// startsAt reports whether t is the first of the chain at its place in a list.
func startsAt(chains []chain, t *timer) bool {
	return int(t.place) < len(chains) && chains[t.place].first == t
}

func (q *timerQueue) earliest() (deadline int64, ok bool) {
	if len(q.heap) == 0 {
		return 0, false
	}
	return q.heap[0].deadline, true
}

// takeDue sets aside the timers at or before a time for nextDue. They stay pending, so that the hook of one can still cancel
// or move the next.
func (q *timerQueue) takeDue(now int64) {
	q.due, q.fired, q.placed = q.due[:0], 0, 0
	if len(q.heap) == 0 || q.heap[0].deadline > now {
		return
	}
	if burst := max(minBurst, len(q.heap)/burstShare); q.heap.countDue(0, now, burst+1) > burst {
		q.due = q.heap.extractDue(now, q.due)
		for _, c := range q.due {
			q.closeChain(c.deadline)
		}
		sortChains(q.due)
		return
	}
	for len(q.heap) > 0 && q.heap[0].deadline <= now {
		q.due = append(q.due, q.heap[0])
		q.closeChain(q.heap[0].deadline)
		q.heap.remove(0)
	}
}

// closeChain keeps what a hook schedules from joining a chain that is due.
func (q *timerQueue) closeChain(deadline int64) {
	if recent := q.recentOf(deadline); *recent != nil && (*recent).Deadline == deadline {
		*recent = nil
	}
}

// placeDue tells the due chains before end their places.
func (q *timerQueue) placeDue(end int) {
	for ; q.placed < end; q.placed++ {
		if t := q.due[q.placed].first; t != nil && t.place != uint32(q.placed) {
			t.place = uint32(q.placed)
		}
	}
}

// nextDue removes the next timer that takeDue has set aside, and that has been neither cancelled nor scheduled anew since.
func (q *timerQueue) nextDue() (timerRecord, bool) {
	for ; q.fired < len(q.due); q.fired++ {
		if q.fired == q.placed {
			q.placeDue(min(q.placed+placeAhead, len(q.due)))
		}
		if t := q.due[q.fired].first; t != nil {
			q.retire(t)
			return t.timerRecord, true
		}
	}
	return timerRecord{}, false
}

// inOrder lists the timers in firing order, between two entries.
func (q *timerQueue) inOrder() []timerRecord {
	chains := slices.Clone(q.heap)
	sortChains(chains)
	records := make([]timerRecord, 0, q.count)
	for _, c := range chains {
		for t := c.first; t != nil; t = t.next {
			records = append(records, t.timerRecord)
		}
	}
	return records
}
