package lockstep

import (
	"fmt"
	"strconv"
)

// Incarnation is the id of a cluster's history, which sessions and cursors carry. A restore begins a new one.
//
// The type also holds a cluster id: the number that formatting or a restore gives the data directories, and that members
// compare when they connect. A field that holds one says so.
type Incarnation uint64

// MarshalText gives 16 hex digits, as in a cursor. Many readers of JSON would round the number.
func (i Incarnation) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%016x", uint64(i)), nil }

// UnmarshalText reads what MarshalText gave.
func (i *Incarnation) UnmarshalText(text []byte) error {
	number, err := strconv.ParseUint(string(text), 16, 64)
	if err != nil || len(text) != 16 {
		return fmt.Errorf("%q is not 16 hex digits", text)
	}
	*i = Incarnation(number)
	return nil
}

// History says which history a cluster is in and, after a restore, how much of the one before it has kept.
type History struct {
	// Incarnation is the present one. It is drawn in the first term after a format or a restore, and a later one is higher.
	Incarnation Incarnation `json:"incarnation"`
	// Parent is the incarnation from which the cluster was restored, or 0.
	Parent Incarnation `json:"parent,omitzero"`
	// After is the last entry that the cluster is sure to share with Parent. Beyond it the two may differ.
	After Position `json:"after,omitzero"`
}
