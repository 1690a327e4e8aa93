package log

import "github.com/lockstep-rsm/lockstep/internal/hugepage"

const (
	scratchKeepBytes = 4 << 20
	scratchPatience  = 256
)

// scratch is a reused buffer. It grows to fit, and lets go of a large array once that has long been too large.
type scratch struct {
	array    []byte
	oversize int  // consecutive uses that needed far less
	huge     bool // the array is on huge pages
}

// get returns n bytes of unspecified content, valid until the next get.
func (s *scratch) get(n int64) []byte {
	size := int64(len(s.array))
	if size > scratchKeepBytes && n < size/4 {
		s.oversize++
	} else {
		s.oversize = 0
	}
	if n > size || s.oversize > scratchPatience {
		s.array, s.oversize = s.allocate(n+n/4), 0
	}
	return s.array[:n]
}

func (s *scratch) allocate(n int64) []byte {
	if !s.huge {
		return make([]byte, n)
	}
	b := hugepage.Bytes(max(int(n), hugepage.MinBytes))
	return b[:cap(b)]
}
