package testkit

import (
	"context"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func dropFor(l line, d time.Duration) {
	time.AfterFunc(d, l.Impose(Rule{Match: Between(clients, member), Drop: true}))
}

func requireElapsed(t *testing.T, start time.Time, want, slack time.Duration) {
	t.Helper()
	require.InDelta(t, want.Seconds(), time.Since(start).Seconds(), slack.Seconds())
}

func TestDroppedBytesWaitForARetransmissionAndAnIdleDirectionDoesNot(t *testing.T) {
	inMemory(t, func(t *testing.T, l line) {
		start := time.Now()
		dropFor(l, 30*time.Second)
		write(t, l.near, "lost ")
		time.Sleep(31 * time.Second)
		write(t, l.near, "behind")
		pass(t, l.far, l.near, "at once")
		requireElapsed(t, start, 31*time.Second, 10*time.Millisecond)
		expect(t, l.far, "lost behind")
		requireElapsed(t, start, 51*time.Second, time.Second/2)
	})
}

func TestADialWaitsForItsNextSYN(t *testing.T) {
	inMemory(t, func(t *testing.T, l line) {
		start := time.Now()
		dropFor(l, 8*time.Second)
		_, err := l.client.Dial(t.Context(), l.address)
		require.NoError(t, err)
		requireElapsed(t, start, 15*time.Second, 10*time.Millisecond)

		dropFor(l, time.Minute)
		l.server.Kill()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = l.client.Dial(ctx, l.address)
		require.ErrorIs(t, err, context.DeadlineExceeded, "a refusal is lost too")
	})
}

func TestACloseDoesNotCrossALossButTheNextWriteFindsItOut(t *testing.T) {
	inMemory(t, func(t *testing.T, l line) {
		start := time.Now()
		dropFor(l, 30*time.Second)
		require.NoError(t, l.far.Close())
		require.NoError(t, l.near.SetReadDeadline(start.Add(31*time.Second)))
		_, err := l.near.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)

		require.NoError(t, l.near.SetReadDeadline(time.Time{}))
		write(t, l.near, "anyone?")
		require.Empty(t, rest(l.near))
		requireElapsed(t, start, 31*time.Second, 10*time.Millisecond)
	})
}

func TestConnectionsShareASlowLinkAndASmallMessageDoesNotWaitForABulk(t *testing.T) {
	inMemory(t, func(t *testing.T, l line) {
		l.Impose(Rule{Match: Around(clients, member), BytesPerSecond: 1 << 20})
		l.mu.Lock()
		near, far := l.connect(l.client, l.server, l.far.LocalAddr())
		lightNear, lightFar := l.connect(l.client, l.server, l.far.LocalAddr())
		l.mu.Unlock()
		start, ended := time.Now(), make(chan time.Duration)
		for from, to := range map[net.Conn]net.Conn{l.near: l.far, near: far} {
			go func() { _, _ = from.Write(make([]byte, 2<<20)) }()
			go func() {
				_, _ = io.CopyN(io.Discard, to, 2<<20)
				ended <- time.Since(start)
			}()
		}
		time.Sleep(time.Second)
		pass(t, lightNear, lightFar, "small")
		requireElapsed(t, start, time.Second+queueTime, 20*time.Millisecond)
		require.InDelta(t, 4, (<-ended).Seconds(), 0.1)
		require.InDelta(t, 4, (<-ended).Seconds(), 0.1)
	})
}

func TestAProxyForgetsADialThatWasGivenUpDuringALoss(t *testing.T) {
	t.Parallel()
	l := connect(t, NewTCPNetwork())
	address, err := l.Reserve(2)
	require.NoError(t, err)
	listener, err := l.Host(2).Listen(address)
	require.NoError(t, err)
	defer listener.Close()
	proxy, err := l.client.Proxy(address)
	require.NoError(t, err)
	lift := l.Impose(Rule{Match: func(Link) bool { return true }, Drop: true})
	dial := func(text string) *net.TCPConn {
		near, err := net.Dial("tcp", proxy)
		require.NoError(t, err)
		t.Cleanup(func() { _ = near.Close() })
		write(t, near, text)
		return near.(*net.TCPConn)
	}
	patient, impatient := dial("patient"), dial("gone")
	require.NoError(t, impatient.CloseWrite())
	require.Empty(t, rest(impatient))
	lift()

	far, err := listener.Accept()
	require.NoError(t, err)
	defer far.Close()
	expect(t, far, "patient")
	pass(t, far, patient, "an answer")
}
