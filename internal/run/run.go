// Package run holds numbered items in the form that they have on the wire and in the log: each is a
// 32-bit little-endian length and that many bytes. Messages and replies both travel so, which lets
// every stage copy a whole run without looking at its items.
package run

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Overhead is what an item takes beyond its own bytes.
const Overhead = 4

// Run is Count items, numbered from First.
type Run struct {
	First uint64
	Count uint32
	Bytes []byte
}

// Next removes and returns the first item. The run must have passed Check, and not be empty.
func (r *Run) Next() []byte {
	item, rest := Cut(r.Bytes)
	r.First, r.Count, r.Bytes = r.First+1, r.Count-1, rest
	return item
}

// Cut splits the first item off the bytes of a run. A loop that is run for every message uses it
// instead of Next, and so keeps its state in registers.
func Cut(bytes []byte) (item, rest []byte) {
	end := Overhead + int(binary.LittleEndian.Uint32(bytes))
	return bytes[Overhead:end:end], bytes[end:]
}

// Check returns nil if the bytes are exactly Count items, each of a size within the bounds.
func (r Run) Check(minSize, maxSize int) error {
	rest := r.Bytes
	for i := uint32(0); i < r.Count; i++ {
		if len(rest) < Overhead {
			return fmt.Errorf("a run of %d items holds only %d", r.Count, i)
		}
		size := int64(binary.LittleEndian.Uint32(rest))
		if size < int64(minSize) || size > int64(maxSize) {
			return fmt.Errorf("item %d has %d bytes, outside the limits of %d to %d", r.First+uint64(i), size, minSize, maxSize)
		}
		if size > int64(len(rest)-Overhead) {
			return fmt.Errorf("item %d ends beyond its run", r.First+uint64(i))
		}
		// Items often have the size of the one before. Guessing so lets the processor fetch several lengths at once.
		stride := Overhead + int(size)
		at := stride
		for ; i+1 < r.Count && stride <= len(rest)-at && int64(binary.LittleEndian.Uint32(rest[at:])) == size; i++ {
			at += stride
		}
		rest = rest[at:]
	}
	if len(rest) > 0 {
		return errors.New("a run has bytes after its last item")
	}
	return nil
}
