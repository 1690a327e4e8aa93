// Package stream is the form of published events: as the agent makes them, the store keeps them and
// subscribers get them.
package stream

import (
	"errors"

	"github.com/lockstep-rsm/lockstep/internal/batch"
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
