package run

import "encoding/binary"

// idleBytes is the largest buffer that an empty queue keeps after Shrink.
const idleBytes = 4 << 10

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
}

// NewQueue returns an empty queue whose first item will be number last+1.
func NewQueue(last uint64) Queue { return Queue{head: Cursor{Number: last}, last: last} }

// Last is the number of the newest item ever appended.
func (q *Queue) Last() uint64 { return q.last }

// Head is the place before the oldest item held.
func (q *Queue) Head() Cursor { return q.head }

// Size is the bytes held, overhead included.
func (q *Queue) Size() int { return len(q.buf) - int(q.head.offset-q.base) }

// Fits reports whether n more bytes can be appended without moving what is held.
func (q *Queue) Fits(n int) bool { return len(q.buf)+n <= cap(q.buf) }

// Reserve makes n more bytes fit. It leaves half the buffer free, so moves cost O(1) a byte.
func (q *Queue) Reserve(n int) {
	if q.Fits(n) {
		return
	}
	held := q.buf[q.head.offset-q.base:]
	into := q.buf[:0]
	if need := 2*len(held) + n; need > cap(into) {
		into = make([]byte, 0, max(need, cap(into)+cap(into)/2, 256))
	}
	q.buf, q.base = append(into, held...), q.head.offset
}

// Shrink gives up the buffer of a queue that is empty.
func (q *Queue) Shrink() {
	if q.Size() == 0 && cap(q.buf) > idleBytes {
		q.buf, q.base = nil, q.head.offset
	}
}

// ShrinkTo moves to a smaller buffer, if the present one is larger than keep and mostly unused. Bytes
// that Read has returned stay valid.
func (q *Queue) ShrinkTo(keep int) {
	if held := q.buf[q.head.offset-q.base:]; cap(q.buf) > max(keep, idleBytes, 4*len(held)) {
		q.buf, q.base = append(make([]byte, 0, 2*len(held)), held...), q.head.offset
	}
}

// Append adds an item of n bytes, and returns them for the caller to fill.
func (q *Queue) Append(n int) []byte {
	q.Reserve(Overhead + n)
	at := len(q.buf)
	q.buf = q.buf[:at+Overhead+n]
	binary.LittleEndian.PutUint32(q.buf[at:], uint32(n))
	q.last++
	return q.buf[at+Overhead:]
}

// AppendRun adds the items of a run that has passed Check.
func (q *Queue) AppendRun(r Run) {
	q.Reserve(len(r.Bytes))
	q.buf = append(q.buf, r.Bytes...)
	q.last += uint64(r.Count)
}

// Read returns the items after c, and moves c past them. It stops with the item that reaches maxBytes.
// A cursor on trimmed items starts from the head. The bytes are valid until the next append.
func (q *Queue) Read(c *Cursor, maxBytes int) Run { return q.ReadUntil(c, q.After(q.last), maxBytes) }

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
	rest := q.buf[c.offset-q.base : end.offset-q.base]
	size, count := len(rest), end.Number-c.Number
	if size > maxBytes {
		for size, count = 0, 0; size < maxBytes; count++ {
			size += Overhead + int(binary.LittleEndian.Uint32(rest[size:]))
		}
	}
	r := Run{First: c.Number + 1, Count: uint32(count), Bytes: rest[:size]}
	c.Number, c.offset = c.Number+count, c.offset+uint64(size)
	return r
}

// Take reads from the head and trims what it read.
func (q *Queue) Take(maxBytes int) Run {
	c := q.head
	r := q.Read(&c, maxBytes)
	q.TrimTo(c)
	return r
}

// TrimTo drops the items before a cursor that is not behind the head. A queue that is left empty starts
// again at the front of its buffer, so one that is often drained touches little memory.
func (q *Queue) TrimTo(c Cursor) {
	q.head = c
	if c.Number == q.last {
		q.buf, q.base = q.buf[:0], c.offset
	}
}

// Trim drops the items up to and including number.
func (q *Queue) Trim(number uint64) { q.TrimTo(q.After(number)) }

// After returns the place after an item, or the nearest to it that is held.
func (q *Queue) After(number uint64) Cursor {
	if number >= q.last {
		return Cursor{Number: q.last, offset: q.base + uint64(len(q.buf))}
	}
	at, n := q.head.offset-q.base, q.head.Number
	for ; n < number; n++ {
		at += Overhead + uint64(binary.LittleEndian.Uint32(q.buf[at:]))
	}
	return Cursor{Number: n, offset: q.base + at}
}

// Follow points view, an earlier copy of q, at the bytes that q has since moved. The view gains no
// items. Nothing may have been trimmed since the copy was made.
func (q *Queue) Follow(view *Queue) {
	view.buf, view.base = q.buf[:view.Size()+int(q.head.offset-q.base)], q.base
}
