package log

import (
	"github.com/lockstep-rsm/lockstep"
)

// cacheOverhead is the size of an Entry, twice over because the ring may be half empty.
const cacheOverhead = 2 * 80

// cache is a ring of the log's last entries, [first, end), which cost at most limit bytes together.
type cache struct {
	limit, used int64
	first, end  lockstep.Position
	ring        []Entry // its length is a power of two
}

func (c *cache) holds(i lockstep.Position) bool { return c.first <= i && i < c.end }

func (c *cache) at(i lockstep.Position) *Entry { return &c.ring[i&lockstep.Position(len(c.ring)-1)] }

func (c *cache) push(e *Entry) {
	if c.first == c.end {
		c.first, c.end = e.Index, e.Index
	}
	if int(c.end-c.first) == len(c.ring) {
		old := *c
		c.ring = make([]Entry, max(16, 2*len(old.ring)))
		for i := c.first; i < c.end; i++ {
			*c.at(i) = *old.at(i)
		}
	}
	kept := c.at(c.end)
	*kept = *e
	kept.Data = clip(e.Data)
	c.end++
	c.used += cacheOverhead + int64(len(e.Data))
	for c.used > c.limit {
		c.dropBelow(c.first + 1)
	}
}

func (c *cache) dropBelow(i lockstep.Position) {
	for ; c.first < min(i, c.end); c.first++ {
		c.release(c.first)
	}
}

func (c *cache) dropFrom(i lockstep.Position) {
	for ; c.end > max(i, c.first); c.end-- {
		c.release(c.end - 1)
	}
}

func (c *cache) release(i lockstep.Position) {
	e := c.at(i)
	c.used -= cacheOverhead + int64(len(e.Data))
	e.Data = nil
}
