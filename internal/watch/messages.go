// Package watch is the logic of pushed watches, after xDS. A Feed is a node's end of one, and a Mirror the
// watcher's. Neither has a goroutine, a clock or I/O.
//
// The watcher sends a Want. The node sends a Push with all that it covers, and after each Verdict another as
// soon as any of that has changed. So one push is outstanding, and a slow watcher skips versions.
package watch

import (
	"fmt"
	"strings"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
)

// The limits of the protocol.
const (
	// MaxNames bounds the names in one Want, and MaxNameBytes each of them.
	MaxNames     = 256
	MaxNameBytes = 256
	// MaxLabelBytes bounds what a watcher calls itself, and MaxReasonBytes why it rejects a push.
	MaxLabelBytes  = 128
	MaxReasonBytes = 512
	// Wildcard at the end of a name stands for any rest.
	Wildcard = "*"
	// partBytes is the size at which a push is cut, so that a watcher costs a node no buffer of a whole state's size.
	partBytes = 64 << 10
)

// Want replaces any before it on its connection.
type Want struct {
	// Request is echoed in pushes, so that those which were on their way can be told from its answer.
	Request uint64
	Names   []string
	// After is the highest version that the watcher has been sent, by any member.
	After uint64
}

// Push takes a watcher to a version.
type Push struct {
	Request, Version, Nonce uint64
	// Values are all that is wanted, in the first push for a request, and afterwards what has changed since the
	// push before, whatever its verdict. Each follows those that it depends on.
	Values []*lockstep.Value
	// Absent names what is wanted, or was sent, and does not exist.
	Absent []string
	// More is set in all parts of a push but the last.
	More bool
}

// Verdict is an ack or a nack.
type Verdict struct {
	Nonce uint64
	// Accepted is the last version that the watcher has accepted, or 0.
	Accepted uint64
	Rejected bool
	Reason   string
}

// Parts cuts a push into one or more, for a frame each.
func (p Push) Parts() (parts []Push) {
	for {
		part, size := Push{Request: p.Request, Version: p.Version, Nonce: p.Nonce}, 0
		values, absent := 0, 0
		for ; values < len(p.Values) && size < partBytes; values++ {
			size += sizeOf(p.Values[values])
		}
		for ; absent < len(p.Absent) && size < partBytes; absent++ {
			size += len(p.Absent[absent]) + itemBytes
		}
		part.Values, p.Values = p.Values[:values], p.Values[values:]
		part.Absent, p.Absent = p.Absent[:absent], p.Absent[absent:]
		part.More = len(p.Values)+len(p.Absent) > 0
		parts = append(parts, part)
		if !part.More {
			return parts
		}
	}
}

// CheckNames refuses what a Want cannot hold.
func CheckNames(names []string) error {
	if len(names) == 0 || len(names) > MaxNames {
		return fmt.Errorf("a watch has 1 to %d names, not %d; one that ends in %q stands for many", MaxNames, len(names), Wildcard)
	}
	for _, name := range names {
		if name == "" || !batch.IsPlainName(name, MaxNameBytes) || strings.Contains(strings.TrimSuffix(name, Wildcard), Wildcard) {
			return fmt.Errorf("cannot watch %.300q: a name is 1 to %d bytes of UTF-8 without control characters, with %q only at its end", name, MaxNameBytes, Wildcard)
		}
	}
	return nil
}

// CheckLabel refuses what cannot name a watcher. It allows the empty name.
func CheckLabel(label string) error {
	if !batch.IsPlainName(label, MaxLabelBytes) {
		return fmt.Errorf("a watcher's name is UTF-8 without control characters, of %d bytes at most", MaxLabelBytes)
	}
	return nil
}
