package testkit

import (
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
)

var (
	member  = []lockstep.MemberID{1}
	clients = []lockstep.MemberID{Clients}
)

// line is a client's connection to member 1.
type line struct {
	*Network
	client, server *Host
	address        string
	near, far      net.Conn
}

func connect(t *testing.T, n *Network) line {
	t.Cleanup(n.Close)
	l := line{Network: n, client: n.Host(Clients), server: n.Host(1)}
	var err error
	l.address, err = n.Reserve(1)
	require.NoError(t, err)
	listener, err := l.server.Listen(l.address)
	require.NoError(t, err)
	l.near, err = l.client.Dial(t.Context(), l.address)
	require.NoError(t, err)
	l.far, err = listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = l.near.Close(), l.far.Close() })
	pass(t, l.near, l.far, "hello")
	return l
}

func inMemory(t *testing.T, test func(*testing.T, line)) {
	synctest.Test(t, func(t *testing.T) { test(t, connect(t, NewMemoryNetwork(time.Millisecond))) })
}

func onBoth(t *testing.T, test func(*testing.T, line)) {
	t.Run("memory", func(t *testing.T) { inMemory(t, test) })
	t.Run("tcp", func(t *testing.T) { test(t, connect(t, NewTCPNetwork())) })
}

func write(t *testing.T, to net.Conn, text string) {
	_, err := io.WriteString(to, text)
	require.NoError(t, err)
}

func expect(t *testing.T, from net.Conn, text string) {
	got := make([]byte, len(text))
	_, err := io.ReadFull(from, got)
	require.NoError(t, err)
	require.Equal(t, text, string(got))
}

func pass(t *testing.T, from, to net.Conn, text string) {
	write(t, from, text)
	expect(t, to, text)
}

func rest(from net.Conn) string {
	data, _ := io.ReadAll(from)
	return string(data)
}

func TestHeldBytesAreLostInACutAndTheOtherDirectionWorks(t *testing.T) {
	onBoth(t, func(t *testing.T, l line) {
		l.Impose(Rule{Match: Between(clients, member), Hold: true})
		write(t, l.near, "held")
		pass(t, l.far, l.near, "an answer")

		l.Cut(Around(clients, member))
		require.Empty(t, rest(l.far))
	})
}

func TestHeldBytesOutliveAStrandedDialler(t *testing.T) {
	onBoth(t, func(t *testing.T, l line) {
		lift := l.Impose(Rule{Match: Between(clients, member), Hold: true})
		write(t, l.near, "late")
		l.Strand(Between(clients, member))
		require.Empty(t, rest(l.near))

		lift()
		require.Equal(t, "late", rest(l.far))
	})
}

func TestARefusingLinkEndsOldConnectionsAndNew(t *testing.T) {
	onBoth(t, func(t *testing.T, l line) {
		l.Impose(Rule{Match: Between(clients, member), Refuse: true})
		require.Empty(t, rest(l.near))
		_, err := l.client.Dial(t.Context(), l.address)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
	})
}

func TestAHalfClosedConnectionStillCarriesTheAnswer(t *testing.T) {
	onBoth(t, func(t *testing.T, l line) {
		write(t, l.near, "question")
		require.NoError(t, l.near.(*conn).CloseWrite())
		require.Equal(t, "question", rest(l.far))
		write(t, l.far, "answer")
		require.NoError(t, l.far.Close())
		require.Equal(t, "answer", rest(l.near))
		require.True(t, l.far.RemoteAddr().(*net.TCPAddr).IP.IsLoopback())
	})
}

func TestAProxyObeysTheRules(t *testing.T) {
	l := connect(t, NewTCPNetwork())
	address, file, err := l.ReserveFile(2)
	require.NoError(t, err)
	listener, err := net.FileListener(file)
	require.NoError(t, err)
	defer listener.Close()
	proxy, err := l.client.Proxy(address)
	require.NoError(t, err)
	near, err := net.Dial("tcp", proxy)
	require.NoError(t, err)
	defer near.Close()
	far, err := listener.Accept()
	require.NoError(t, err)
	defer far.Close()
	pass(t, near, far, "through")

	l.Cut(Between(clients, []lockstep.MemberID{2}))
	_, err = near.Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ECONNRESET)
	pass(t, l.near, l.far, "another link")
}

func TestADelayKeepsTheOrder(t *testing.T) {
	inMemory(t, func(t *testing.T, l line) {
		start := time.Now()
		lift := l.Impose(Rule{Match: Between(clients, member), Delay: time.Second})
		write(t, l.near, "slow ")
		lift()
		write(t, l.near, "fast")
		expect(t, l.far, "slow fast")
		require.Equal(t, time.Second, time.Since(start).Truncate(10*time.Millisecond))
	})
}

func TestAFullBufferHoldsAWriterUntilItsDeadline(t *testing.T) {
	inMemory(t, func(t *testing.T, l line) {
		deadline := time.Now().Add(time.Second)
		require.NoError(t, l.near.SetDeadline(deadline))
		n, err := l.near.Write(make([]byte, bufferBytes+1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.Equal(t, bufferBytes, n)
		require.Equal(t, deadline, time.Now())
		_, err = l.near.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)

		require.NoError(t, l.near.SetDeadline(time.Time{}))
		go func() {
			_, _ = l.near.Write(make([]byte, 2*bufferBytes))
			_ = l.near.Close()
		}()
		require.Len(t, rest(l.far), 3*bufferBytes)
	})
}

func TestADeadlineAndACloseEndAWaitThatHasBegun(t *testing.T) {
	inMemory(t, func(t *testing.T, l line) {
		time.AfterFunc(time.Second, func() { _ = l.near.SetReadDeadline(time.Now()) })
		_, err := l.near.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)

		time.AfterFunc(time.Second, func() { _ = l.far.Close() })
		_, err = l.near.Write(make([]byte, 2*bufferBytes))
		require.ErrorIs(t, err, syscall.ECONNRESET)
		_, err = l.far.Read(make([]byte, 1))
		require.ErrorIs(t, err, net.ErrClosed)
	})
}

func TestAKilledHostSendsNothingMore(t *testing.T) {
	inMemory(t, func(t *testing.T, l line) {
		write(t, l.far, "before")
		l.server.Kill()
		_, err := io.WriteString(l.far, "after")
		require.Error(t, err)
		require.Equal(t, "before", rest(l.near))
		_, err = l.client.Dial(t.Context(), l.address)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)

		_, err = l.Host(1).Listen(l.address)
		require.NoError(t, err)
		_, err = l.server.Dial(t.Context(), l.address)
		require.Error(t, err)
	})
}

func TestAFrozenHostNeitherSendsNorReceives(t *testing.T) {
	inMemory(t, func(t *testing.T, l line) {
		for _, ends := range [][2]net.Conn{{l.near, l.far}, {l.far, l.near}} {
			start := time.Now()
			time.AfterFunc(time.Second, l.server.Freeze())
			pass(t, ends[0], ends[1], "late")
			require.Equal(t, time.Second, time.Since(start))
		}
	})
}
