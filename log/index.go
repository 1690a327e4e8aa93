package log

import (
	"slices"

	"github.com/lockstep-rsm/lockstep"
)

const slotsPerBlock = 1024

// slot locates one entry. It holds no pointer, so the collector never scans the index.
type slot struct {
	term   lockstep.Term
	before int64  // the stored size of all earlier entries, from an arbitrary origin
	place  uint64 // the offset in its file << 8 | its type
}

func (s *slot) offset() int64    { return int64(s.place >> 8) }
func (s *slot) entryType() uint8 { return uint8(s.place) }

// index has a slot for each entry in [first, end). Position i is in block i/slotsPerBlock, and
// blocks[0] is the block of first, so growing at either end moves no slots.
type index struct {
	first, end lockstep.Position
	total      int64 // what before will be for the entry at end
	blocks     []*[slotsPerBlock]slot
}

func (x *index) block(i lockstep.Position) int { return int(i/slotsPerBlock - x.first/slotsPerBlock) }

func (x *index) at(i lockstep.Position) *slot { return &x.blocks[x.block(i)][i%slotsPerBlock] }

// bytesBefore takes any i in [first, end].
func (x *index) bytesBefore(i lockstep.Position) int64 {
	if i == x.end {
		return x.total
	}
	return x.at(i).before
}

func (x *index) size(i lockstep.Position) int64 { return x.bytesBefore(i+1) - x.at(i).before }

// push adds e, stored at offset, as the entry at end, and returns the offset after it.
func (x *index) push(e *Entry, offset int64) int64 {
	if x.block(x.end) == len(x.blocks) {
		x.blocks = append(x.blocks, new([slotsPerBlock]slot))
	}
	*x.at(x.end) = slot{term: e.Term, before: x.total, place: uint64(offset)<<8 | uint64(e.Type)}
	x.end++
	x.total += recordSize(e.Data)
	return offset + recordSize(e.Data)
}

// dropFrom and dropBelow take any i in [first, end].
func (x *index) dropFrom(i lockstep.Position) { x.total, x.end = x.bytesBefore(i), i }

func (x *index) dropBelow(i lockstep.Position) {
	x.blocks = slices.Delete(x.blocks, 0, x.block(i))
	x.first = i
}

// rebase moves the origin of the sizes so that they add up to total.
func (x *index) rebase(total int64) {
	for i := x.first; i < x.end; i++ {
		x.at(i).before += total - x.total
	}
	x.total = total
}

// prepend takes over front, which must end at x.first and be rebased to x.bytesBefore(x.first).
func (x *index) prepend(front *index) {
	rest := x.blocks
	if split := x.first % slotsPerBlock; split != 0 && len(rest) > 0 {
		copy(front.blocks[front.block(x.first)][split:], rest[0][split:])
		rest = rest[1:]
	}
	x.first, x.blocks = front.first, append(front.blocks, rest...)
}
