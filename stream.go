package lockstep

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Cursor is a place in a stream, between two events. The zero value is the stream's start. It has a text form, for storing.
type Cursor struct {
	// Incarnation is the history of the cluster in which the event was read.
	Incarnation uint64
	// Number is that of the event just before this place. Events are numbered from 1 in each stream.
	Number uint64
}

// String gives the text form, such as 00c0ffee00c0ffee-17.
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

// Event is one message that the service has published to a stream.
type Event struct {
	// Cursor is the place after this event, from which a subscriber goes on.
	Cursor Cursor
	// Time is the cluster time at which it was published.
	Time time.Time
	// Cause is the call of a hook that published it.
	Cause CallPosition
	// Last marks the last event that its cause has published to this stream.
	Last bool
	// Payload is what the service published.
	Payload []byte
}

// StreamInfo is what one member keeps of a stream.
type StreamInfo struct {
	// Name is the stream's name.
	Name string `json:"name"`
	// First and Last are the numbers of the oldest event that has not been trimmed, and of the newest. If all have been
	// trimmed, First is above Last.
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
	// FirstTime and LastTime are the cluster times of the oldest and the newest that are stored, if any is.
	FirstTime time.Time `json:"first_time,omitzero"`
	LastTime  time.Time `json:"last_time,omitzero"`
	// Bytes is the size of the stored events, with their headers and before compression.
	Bytes int64 `json:"bytes"`
	// Missing counts the events in that range which the member has yet to fetch from the others.
	Missing uint64 `json:"missing,omitempty"`
}
