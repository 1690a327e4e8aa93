package socket_test

import (
	"bytes"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/socket"
)

func tcpPair(t *testing.T) (near, far net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	near, err = net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	far, err = listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return socket.Wrap(near), socket.Wrap(far)
}

func tlsPair(t *testing.T) (near, far net.Conn) {
	dir, member := t.TempDir(), pki.MemberIdentity("test", 1)
	authority, err := pki.NewAuthority(dir, "test")
	require.NoError(t, err)
	_, err = authority.Issue(member, time.Hour)
	require.NoError(t, err)
	keys, err := pki.Load(pki.FilesIn(dir, member), member, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	near, far = tcpPair(t)
	accepted := make(chan net.Conn)
	go func() {
		conn, err := keys.Accept(far)
		assert.NoError(t, err)
		accepted <- conn
	}()
	near, err = keys.Connect(near, 1)
	require.NoError(t, err)
	return near, <-accepted
}

func eachKind(t *testing.T, test func(t *testing.T, near, far net.Conn)) {
	for name, pair := range map[string]func(*testing.T) (near, far net.Conn){
		"TCP": tcpPair, "TLS": tlsPair, "no socket": func(*testing.T) (near, far net.Conn) { return net.Pipe() },
	} {
		t.Run(name, func(t *testing.T) {
			near, far := pair(t)
			test(t, near, far)
		})
	}
}

// fill writes parts of all sizes until the socket has no more room, and returns them.
func fill(w *socket.Writer, random *rand.ChaCha8) (written []byte) {
	buffer := make([]byte, 300<<10)
	for sent := true; sent; {
		_, _ = random.Read(buffer)
		head, end := random.Uint64()%100, 100+random.Uint64()%uint64(len(buffer)-100)
		written = append(written, buffer[:end]...)
		sent = w.Write([][]byte{buffer[:head], nil, buffer[head:end]})
		clear(buffer) // the writer must have its own copy
	}
	return written
}

func TestAWriteToAFullSocketNeitherWaitsNorLosesAByte(t *testing.T) {
	eachKind(t, func(t *testing.T, near, far net.Conn) {
		w, random := socket.NewWriter(near), rand.NewChaCha8([32]byte{1})
		for range 2 {
			written := fill(w, random)
			flushed := make(chan error)
			go func() { flushed <- w.Flush() }()
			got := make([]byte, len(written))
			_, err := io.ReadFull(far, got)
			require.NoError(t, err)
			require.True(t, bytes.Equal(written, got))
			require.NoError(t, <-flushed)
		}

		w.Release()
		go func() {
			_, _ = near.Write([]byte("last"))
			_ = near.Close()
		}()
		last, _ := io.ReadAll(far)
		assert.Equal(t, "last", string(last))
	})
}

func TestNothingFollowsAFrameThatAFlushHasGivenUp(t *testing.T) {
	eachKind(t, func(t *testing.T, near, far net.Conn) {
		w := socket.NewWriter(near)
		written := fill(w, rand.NewChaCha8([32]byte{2}))
		require.NoError(t, near.SetWriteDeadline(time.Unix(1, 0)))
		require.ErrorIs(t, w.Flush(), os.ErrDeadlineExceeded)
		require.NoError(t, near.SetWriteDeadline(time.Time{}))
		assert.False(t, w.Write([][]byte{[]byte("more")}))
		require.Error(t, w.Flush())
		require.NoError(t, near.Close())
		got, _ := io.ReadAll(far)
		assert.True(t, bytes.HasPrefix(written, got))
	})
}

// TLS answers each request for a key update, from within a read.
func TestWritesFromBeneathCannotGrowTheBacklogForEver(t *testing.T) {
	near, _ := tcpPair(t)
	w := socket.NewWriter(near)
	fill(w, rand.NewChaCha8([32]byte{3}))
	var err error
	for i := 0; i < 10_000 && err == nil; i++ {
		_, err = near.Write(make([]byte, 27))
	}
	require.ErrorContains(t, err, "does not read")
	require.Error(t, w.Flush())
}

func TestAReadEndsAsTheConnectionsOwnWould(t *testing.T) {
	near, far := tcpPair(t)
	buffer := make([]byte, 1)
	require.NoError(t, far.SetReadDeadline(time.Unix(1, 0)))
	_, err := far.Read(buffer)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, far.SetReadDeadline(time.Time{}))
	require.NoError(t, near.Close())
	_, err = far.Read(buffer)
	require.ErrorIs(t, err, io.EOF)
	_, err = near.Read(buffer)
	require.ErrorIs(t, err, net.ErrClosed)
}
