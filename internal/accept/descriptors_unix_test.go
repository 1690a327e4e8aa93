//go:build unix

package accept

import (
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// numbered is a connection that only has a descriptor's number.
type numbered struct {
	net.Conn
	number int64
}

type rawNumber struct {
	syscall.RawConn
	number int64
}

func (n numbered) SyscallConn() (syscall.RawConn, error) { return rawNumber{number: n.number}, nil }

func (r rawNumber) Control(f func(uintptr)) error {
	f(uintptr(r.number))
	return nil
}

func TestWatchersLeaveHalfOfTheDescriptorsToSessions(t *testing.T) {
	_, limit, known := descriptor(numbered{})
	require.True(t, known)
	assert.True(t, HasLowDescriptor(&Stranger{Conn: numbered{number: limit/2 - 1}}))
	past := &Stranger{Conn: numbered{number: limit / 2}}
	assert.False(t, HasLowDescriptor(past))
	assert.True(t, CanSpareDescriptor(past, NewSession))
}
