//go:build !unix

package socket

import "errors"

// Without raw calls, every write goes by way of the backlog.
const hasRawIO = false

func read(uintptr, []byte) (int, error) { return 0, errors.ErrUnsupported }

type vector struct{}

func (vector) write(uintptr, [][]byte) int { return 0 }
