package client

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func nextNotice(t *testing.T, notices <-chan Notice, want NoticeKind) (n Notice) {
	t.Helper()
	select {
	case n = <-notices:
	case <-time.After(patience):
	}
	require.Equal(t, want, n.Kind)
	return n
}

func TestAListenerHearsOfAFailoverInOrder(t *testing.T) {
	c, notices := newScripted(t, "c", 3), make(chan Notice, 100)
	s := c.dial(Config{Addresses: c.addresses[2:], Listener: func(n Notice) { notices <- n }})
	assert.Equal(t, Notice{Kind: SessionOpened, Session: s.ID(), Address: c.addresses[0]}, nextNotice(t, notices, SessionOpened))
	first := nextNotice(t, notices, ViewChanged).View
	require.Len(t, first.Members, 3)
	assert.Equal(t, c.addresses[0], nextNotice(t, notices, LeaderChanged).Address)
	clear(first.Members)
	assert.Equal(t, c.addresses, s.connector.discovery.view().Addresses(), "the listener's view is a copy")

	c.issue(2, c.addresses...)
	c.cut()
	assert.Error(t, nextNotice(t, notices, SessionDisconnected).Err)
	assert.Equal(t, c.addresses[1], nextNotice(t, notices, SessionResumed).Address)
	assert.Greater(t, nextNotice(t, notices, ViewChanged).View.Version, first.Version)
	assert.EqualValues(t, 2, nextNotice(t, notices, LeaderChanged).View.Leader)

	require.NoError(t, s.Close(t.Context()))
	assert.ErrorIs(t, nextNotice(t, notices, SessionClosed).Err, io.EOF)
}

func TestAListenerThatHangsStallsNothingAndStillGetsTheLatestOfEachKind(t *testing.T) {
	t.Parallel()
	c, notices, hung := newScripted(t, "c", 1), make(chan Notice, 2*maxNotices), make(chan struct{})
	s := c.dial(Config{Addresses: c.addresses, Listener: func(n Notice) {
		<-hung
		notices <- n
	}})
	require.Eventually(t, func() bool { return s.connector.discovery.view().Version > 0 }, patience, tick)
	current := func() *connection {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.connection
	}
	for range maxNotices {
		old := current()
		c.cut()
		require.Eventually(t, func() bool { return current() != old }, patience, tick/10)
	}
	require.NoError(t, s.Close(t.Context()))

	close(hung)
	counts, missed := map[NoticeKind]int{}, 0
	for counts[SessionClosed] == 0 {
		n := <-notices
		counts[n.Kind]++
		missed += n.Missed
	}
	kept := counts[SessionDisconnected] + counts[SessionResumed]
	assert.Less(t, kept, maxNotices)
	assert.Equal(t, 2*maxNotices, kept+missed)
	assert.Equal(t, []int{1, 1, 1}, []int{counts[SessionOpened], counts[ViewChanged], counts[LeaderChanged]})
}

func TestAListenerMayCloseItsSession(t *testing.T) {
	t.Parallel()
	c, dialed, closed := newScripted(t, "c", 1), make(chan *Session, 1), make(chan error)
	dialed <- c.dial(Config{Addresses: c.addresses, Listener: func(n Notice) {
		if n.Kind == SessionOpened {
			closed <- (<-dialed).Close(t.Context())
		}
	}})
	assert.NoError(t, <-closed)
}
