package disk

import (
	"errors"
	"fmt"
)

// The kinds of storage error. Each has its own next step, which package cluster adds to the message.
var (
	// ErrLost means that the member lacks something that it once had, and that starting again will not help.
	ErrLost = errors.New("stored data is lost")
	// ErrFailed means that an operation failed. What was durable before it still is.
	ErrFailed = errors.New("the disk has failed")
	// ErrDamaged means that files are there and can be read, and are not as they were written. It comes with ErrLost if
	// the member cannot start on them. A directory that is missing or empty is not damaged: its disk may not be mounted.
	ErrDamaged = errors.New("stored data is damaged")
	// ErrNewer means that a newer build wrote a file.
	ErrNewer = errors.New("the format is newer than this build")
)

// errorWithKind adds a kind to an error, and nothing to its text.
type errorWithKind struct {
	error
	kind error
}

func (e errorWithKind) Unwrap() []error { return []error{e.error, e.kind} }

// Lostf formats an error of the kind ErrLost.
func Lostf(format string, args ...any) error {
	return errorWithKind{fmt.Errorf(format, args...), ErrLost}
}

// Damaged adds the kind ErrDamaged to an error.
func Damaged(err error) error { return errorWithKind{err, ErrDamaged} }

// Damagedf formats an error of the kinds ErrLost and ErrDamaged.
func Damagedf(format string, args ...any) error { return Damaged(Lostf(format, args...)) }

// Failedf formats an error of the kind ErrFailed.
func Failedf(format string, args ...any) error {
	return errorWithKind{fmt.Errorf(format, args...), ErrFailed}
}

// Newer is the error for something in a format that this build does not read.
func Newer(what string, version, known int) error {
	return errorWithKind{fmt.Errorf("%s has format version %d, and this build reads version %d", what, version, known), ErrNewer}
}
