// Package stream is the form of published events: as the agent makes them, the store keeps them and
// subscribers get them.
package stream

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// MaxNameBytes bounds a stream's name.
const MaxNameBytes = 512

// ErrBadName is the error for what cannot name a stream.
var ErrBadName = errors.New("a stream's name is 1 to 512 bytes of UTF-8 without control characters")

// CheckName returns ErrBadName or nil.
func CheckName(name string) error {
	if name == "" || !batch.IsPlainName(name, MaxNameBytes) {
		return ErrBadName
	}
	return nil
}

// Cursor is a place in a stream: after the event of that Number. The zero value is the start.
type Cursor struct {
	Incarnation uint64
	Number      uint64
}

func (c Cursor) String() string { return fmt.Sprintf("%016x-%d", c.Incarnation, c.Number) }

// MarshalText returns what String does.
func (c Cursor) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText reads what String returned.
func (c *Cursor) UnmarshalText(text []byte) error {
	before, after, _ := strings.Cut(string(text), "-")
	incarnation, incarnationErr := strconv.ParseUint(before, 16, 64)
	number, numberErr := strconv.ParseUint(after, 10, 64)
	if len(before) != 16 || incarnationErr != nil || numberErr != nil {
		return fmt.Errorf("%q is not a cursor, such as 00c0ffee00c0ffee-17", text)
	}
	*c = Cursor{Incarnation: incarnation, Number: number}
	return nil
}

// Event is one message that the service has published.
type Event struct {
	// Cursor is the place after this event. Events are numbered from 1 in each stream.
	Cursor Cursor
	// Time is cluster time, and Cause the call of a hook, at which it was published.
	Time  time.Time
	Cause ids.Call
	// Last marks the last event that its cause has published to this stream.
	Last    bool
	Payload []byte
}

// Output is a chunk on its way from the agent to the store.
type Output struct {
	Stream string
	Chunk  []byte
}

// Extent is where a stream stands. An event up to Last that is not stored is numbered at most Gone, and is no
// later than GoneTime.
type Extent struct {
	Name       string
	Last, Gone uint64
	GoneTime   int64
}

// Sink takes a copy of a store: each stream, in the order of the names, followed by its chunks, which are lent.
type Sink interface {
	Stream(Extent) error
	Chunk([]byte) error
}
