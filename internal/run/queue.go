package run

import (
	"encoding/binary"
	"slices"
	"sort"

	"github.com/lockstep-rsm/lockstep/internal/hugepage"
)

const (
	// idleBytes is the largest buffer that an empty queue keeps after Shrink.
	idleBytes = 4 << 10
	// markBytes is about the furthest that a search walks. Each step of a walk waits for memory that has long left the cache.
	markBytes = 8 << 10
	// hugeBytes is the buffer from which huge pages waste little. It is above what a leader queues for one session, since
	// the waste of many sessions would add up.
	hugeBytes = 8 << 20
)

// Cursor is a place between two items of a Queue. It stays valid as the queue grows and is trimmed.
type Cursor struct {
	// Number is that of the item before the cursor.
	Number uint64
	// offset counts every byte ever appended before the cursor.
	offset uint64
}

// Queue holds consecutively numbered items until they are trimmed. The zero value is empty, and its
// first item will be number 1. It does no locking.
//
// Invariant: base <= head.offset <= base+len(buf), and head.Number <= last.
type Queue struct {
	buf  []byte
	base uint64
	head Cursor
	last uint64
	// marks are places after the head, in order. The next is made once buf is longer than markAfter.
	marks     []Cursor
	markAfter int
}

// NewQueue returns an empty queue whose first item will be number last+1.
func NewQueue(last uint64) Queue { return Queue{head: Cursor{Number: last}, last: last} }

// Last is the number of the newest item ever appended.
func (q *Queue) Last() uint64 { return q.last }

// Head is the place before the oldest item held.
func (q *Queue) Head() Cursor { return q.head }

// Between is the size of the items from one cursor to a later one.
func Between(from, to Cursor) int { return int(to.offset - min(from.offset, to.offset)) }

// Size is the bytes held, overhead included.
func (q *Queue) Size() int { return len(q.buf) - int(q.head.offset-q.base) }

// SizeAfter is the part of Size that lies after a cursor.
func (q *Queue) SizeAfter(c Cursor) int { return len(q.buf) - int(max(c.offset, q.head.offset)-q.base) }

// Fits reports whether n more bytes can be appended without moving what is held.
func (q *Queue) Fits(n int) bool { return len(q.buf)+n <= cap(q.buf) }

// Reserve makes n more bytes fit. It leaves half the buffer free, so moves cost O(1) a byte.
func (q *Queue) Reserve(n int) {
	if q.Fits(n) {
		return
	}
	into := q.buf[:0]
	if need := 2*q.Size() + n; need > cap(into) {
		into = allocate(max(need, cap(into)+cap(into)/2, 256))
	}
	q.moveTo(into)
}

func allocate(size int) []byte {
	if size >= hugeBytes {
		return hugepage.Bytes(size)[:0]
	}
	return make([]byte, 0, size)
}

func (q *Queue) moveTo(empty []byte) {
	dropped := int(q.head.offset - q.base)
	q.buf, q.base, q.markAfter = append(empty, q.buf[dropped:]...), q.head.offset, q.markAfter-dropped
}

// mark notes the present end, unless the head is near enough.
func (q *Queue) mark() {
	q.markAfter = len(q.buf) + markBytes
	if q.Size() < markBytes {
		return
	}
	if len(q.marks) == cap(q.marks) {
		q.marks = slices.Grow(q.marks, max(len(q.marks), 32))
	}
	q.marks = append(q.marks, q.end())
}

func (q *Queue) end() Cursor { return Cursor{Number: q.last, offset: q.base + uint64(len(q.buf))} }

// lastMark returns the last one that is not beyond a place, or else from, if that is later.
func (q *Queue) lastMark(from Cursor, beyond func(Cursor) bool) Cursor {
	if n := sort.Search(len(q.marks), func(i int) bool { return beyond(q.marks[i]) }); n > 0 && q.marks[n-1].Number > from.Number {
		return q.marks[n-1]
	}
	return from
}

// step returns the place after the next item.
func (q *Queue) step(c Cursor) Cursor {
	return Cursor{Number: c.Number + 1, offset: c.offset + Overhead + uint64(binary.LittleEndian.Uint32(q.buf[c.offset-q.base:]))}
}

// Shrink gives up the buffer of a queue that is empty.
func (q *Queue) Shrink() {
	if q.Size() == 0 && cap(q.buf) > idleBytes {
		q.buf, q.base, q.marks = nil, q.head.offset, nil
	}
}

// ShrinkTo moves to a smaller buffer, if the present one is larger than keep and mostly unused. Bytes
// that Read has returned stay valid.
func (q *Queue) ShrinkTo(keep int) {
	if cap(q.buf) > max(keep, idleBytes, 4*q.Size()) {
		q.moveTo(make([]byte, 0, 2*q.Size()))
	}
}

// Append adds an item of n bytes, and returns them for the caller to fill.
func (q *Queue) Append(n int) []byte {
	if !q.Ready(n) {
		q.Prepare(n)
	}
	return q.AppendReady(n)
}

// Ready reports whether AppendReady may add an item of n bytes. Otherwise Prepare must come first. The three are
// Append in parts, of which the compiler inlines the two that every message takes.
func (q *Queue) Ready(n int) bool { return len(q.buf) <= q.markAfter && q.Fits(Overhead+n) }

// Prepare moves what is held, unless the item Fits.
func (q *Queue) Prepare(n int) {
	q.Reserve(Overhead + n)
	if len(q.buf) > q.markAfter {
		q.mark()
	}
}

// AppendReady is Append for a queue that is Ready.
func (q *Queue) AppendReady(n int) []byte {
	at := len(q.buf)
	q.buf = q.buf[:at+Overhead+n]
	item := q.buf[at:]
	binary.LittleEndian.PutUint32(item, uint32(n))
	q.last++
	return item[Overhead:]
}

// AppendRun adds the items of a run that has passed Check.
func (q *Queue) AppendRun(r Run) {
	q.Prepare(len(r.Bytes) - Overhead)
	q.buf = append(q.buf, r.Bytes...)
	q.last += uint64(r.Count)
}

// Read returns the items after c, and moves c past them. It stops with the item that reaches maxBytes.
// A cursor on trimmed items starts from the head. The bytes are valid until the next append.
func (q *Queue) Read(c *Cursor, maxBytes int) Run { return q.ReadUntil(c, q.end(), maxBytes) }

// ReadUntil is Read that goes no further than end. If that has been trimmed, it leaves c as it is.
func (q *Queue) ReadUntil(c *Cursor, end Cursor, maxBytes int) Run {
	if end.Number < max(c.Number, q.head.Number) {
		return Run{First: c.Number + 1}
	}
	if c.Number <= q.head.Number {
		*c = q.head
	}
	if end.Number == c.Number {
		end = *c // an empty queue may have started its offsets afresh
	}
	if limit := c.offset + uint64(maxBytes); end.offset > limit {
		end = q.lastMark(*c, func(mark Cursor) bool { return mark.offset > limit })
		for end.offset < limit {
			end = q.step(end)
		}
	}
	r := Run{First: c.Number + 1, Count: uint32(end.Number - c.Number), Bytes: q.buf[c.offset-q.base : end.offset-q.base]}
	*c = end
	return r
}

// Take reads from the head and trims what it read.
func (q *Queue) Take(maxBytes int) Run {
	c := q.head
	r := q.Read(&c, maxBytes)
	q.TrimTo(c)
	return r
}

// TakeAtMost is Take with a bound on the items too.
func (q *Queue) TakeAtMost(maxBytes, maxItems int) Run {
	c := q.head
	r := q.ReadUntil(&c, q.After(c.Number+uint64(maxItems)), maxBytes)
	q.TrimTo(c)
	return r
}

// TrimTo drops the items before a cursor that is not behind the head. A queue that is left empty starts
// again at the front of its buffer, so one that is often drained touches little memory.
func (q *Queue) TrimTo(c Cursor) {
	q.head = c
	if c.Number == q.last {
		q.buf, q.base, q.marks, q.markAfter = q.buf[:0], c.offset, q.marks[:0], markBytes
	}
	for len(q.marks) > 0 && q.marks[0].Number <= c.Number {
		q.marks = q.marks[1:]
	}
}

// Trim drops the items up to and including number.
func (q *Queue) Trim(number uint64) { q.TrimTo(q.After(number)) }

// After returns the place after an item, or the nearest to it that is held.
func (q *Queue) After(number uint64) Cursor {
	if number >= q.last {
		return q.end()
	}
	c := q.lastMark(q.head, func(mark Cursor) bool { return mark.Number > number })
	for c.Number < number {
		c = q.step(c)
	}
	return c
}

// Follow points view, an earlier copy of q, at the bytes that q has since moved. The view gains no
// items. Nothing may have been trimmed since the copy was made.
func (q *Queue) Follow(view *Queue) {
	view.buf, view.base = q.buf[:view.Size()+int(q.head.offset-q.base)], q.base
}
