package service

import (
	"cmp"
	"container/heap"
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

type timer struct {
	timerRecord
	heapIndex int
}

// timerQueue holds the pending timers. Each is in both the heap and byKey.
type timerQueue struct {
	heap      timerHeap
	byKey     map[timerKey]*timer
	nextOrder uint64
	free      []*timer
}

func (q *timerQueue) schedule(key timerKey, deadline int64) {
	q.insert(timerRecord{Key: key, Deadline: deadline, Order: q.nextOrder})
	q.nextOrder++
}

func (q *timerQueue) insert(record timerRecord) {
	q.cancel(record.Key)
	var t *timer
	if n := len(q.free); n > 0 {
		t, q.free = q.free[n-1], q.free[:n-1]
	} else {
		t = new(timer)
	}
	t.timerRecord = record
	q.byKey[record.Key] = t
	heap.Push(&q.heap, t)
}

func (q *timerQueue) cancel(key timerKey) bool {
	t := q.byKey[key]
	if t == nil {
		return false
	}
	delete(q.byKey, key)
	heap.Remove(&q.heap, t.heapIndex)
	q.free = append(q.free, t)
	return true
}

func (q *timerQueue) earliest() (deadline int64, ok bool) {
	if len(q.heap) == 0 {
		return 0, false
	}
	return q.heap[0].Deadline, true
}

// due lists the timers at or before now in firing order, reusing list. They stay scheduled, so that
// the hook of one can still cancel or move the next.
func (q *timerQueue) due(list []timerRecord, now int64) []timerRecord {
	list = q.heap.collect(list[:0], 0, now)
	slices.SortFunc(list, compareTimers)
	return list
}

// expire removes a timer that due listed, unless it has been cancelled or scheduled anew since.
func (q *timerQueue) expire(record timerRecord) bool {
	t := q.byKey[record.Key]
	return t != nil && t.Order == record.Order && q.cancel(record.Key)
}

type timerHeap []*timer

func (h timerHeap) collect(list []timerRecord, i int, now int64) []timerRecord {
	if i >= len(h) || h[i].Deadline > now {
		return list
	}
	return h.collect(h.collect(append(list, h[i].timerRecord), 2*i+1, now), 2*i+2, now)
}

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return compareTimers(h[i].timerRecord, h[j].timerRecord) < 0 }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *timerHeap) Push(x any) {
	t := x.(*timer)
	t.heapIndex = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	*h = (*h)[:last]
	return t
}
