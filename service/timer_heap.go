package service

import "cmp"

// chain is an element of the heap. It repeats the deadline, so that comparing two rarely has to read their timers.
type chain struct {
	deadline int64
	first    *timer
}

func (c chain) compare(other chain) int {
	if c.deadline != other.deadline {
		return cmp.Compare(c.deadline, other.deadline)
	}
	return cmp.Compare(c.first.Order, other.first.Order)
}

func (c chain) before(other chain) bool {
	return c.deadline < other.deadline || (c.deadline == other.deadline && c.first.Order < other.first.Order)
}

// heapArity children fill about one cache line. With a million timers the cost of a heap is in its cache misses, and
// container/heap is binary.
const heapArity = 4

// timerHeap has the chain that fires first at index 0. It keeps each chain's index in the place of its first timer.
type timerHeap []chain

func (h *timerHeap) push(first *timer) {
	*h = append(*h, chain{})
	h.siftUp(len(*h)-1, chain{deadline: first.Deadline, first: first})
}

// remove moves the gap down to a leaf, and fills it with the last element, which most likely belongs near there.
func (h *timerHeap) remove(gap int) {
	last := (*h)[len(*h)-1]
	rest := (*h)[:len(*h)-1]
	*h = rest
	if gap == len(rest) {
		return
	}
	for child := gap*heapArity + 1; child < len(rest); child = gap*heapArity + 1 {
		least := child
		for i := child + 1; i < min(child+heapArity, len(rest)); i++ {
			if rest[i].before(rest[least]) {
				least = i
			}
		}
		rest.put(gap, rest[least])
		gap = least
	}
	h.siftUp(gap, last)
}

// countDue counts the chains from index i down that are at or before now, and stops at limit.
func (h *timerHeap) countDue(i int, now int64, limit int) int {
	if i >= len(*h) || (*h)[i].deadline > now {
		return 0
	}
	count := 1
	for child := i*heapArity + 1; child <= (i+1)*heapArity && count < limit; child++ {
		count += h.countDue(child, now, limit-count)
	}
	return count
}

// extractDue removes the chains at or before now, and returns them in no order. They keep the heap's memory, and the
// heap is built anew in that of spare.
func (h *timerHeap) extractDue(now int64, spare []chain) []chain {
	all, due := *h, (*h)[:0]
	*h = spare[:0]
	for _, c := range all {
		if c.deadline <= now {
			due = append(due, c)
		} else {
			*h = append(*h, c)
			h.siftUp(len(*h)-1, c)
		}
	}
	return due
}

func (h *timerHeap) siftUp(gap int, c chain) {
	for gap > 0 {
		parent := (gap - 1) / heapArity
		if !c.before((*h)[parent]) {
			break
		}
		h.put(gap, (*h)[parent])
		gap = parent
	}
	h.put(gap, c)
}

func (h *timerHeap) put(i int, c chain) { (*h)[i], c.first.place = c, uint32(i) }
