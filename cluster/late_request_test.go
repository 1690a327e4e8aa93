package cluster_test

import (
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// delayingLine takes one connection, and passes some of the client's writes on to a node. It keeps the next, and
// hangs up on the client. Deliver passes that on too, and returns once the node has hung up.
func (r *rig) delayingLine(node string, passed int) (address string, deliver func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(r.t, err)
	far, err := net.Dial("tcp", node)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _, _ = listener.Close(), far.Close() })
	kept, hungUp := make(chan []byte, 1), make(chan struct{})
	go func() {
		defer close(kept)
		near, err := listener.Accept()
		_ = listener.Close()
		if err != nil {
			return
		}
		defer near.Close()
		go func() {
			defer close(hungUp)
			_, _ = io.Copy(near, far)
			_, _ = io.Copy(io.Discard, far)
		}()
		for buffer := make([]byte, 4096); ; passed-- {
			n, err := near.Read(buffer)
			if err != nil || passed == 0 {
				kept <- buffer[:n]
				return
			}
			_, _ = far.Write(buffer[:n])
		}
	}()
	return listener.Addr().String(), func() {
		_, _ = far.Write(<-kept)
		_ = far.(*net.TCPConn).CloseWrite()
		<-hungUp
	}
}

func TestAnAttemptThatItsClientGaveUpDoesNotUndoALaterRequest(t *testing.T) {
	t.Parallel()
	for passed := range 2 {
		t.Run(fmt.Sprint("delayed after ", passed, " writes"), func(t *testing.T) {
			r := startRig(t, rigOptions{nodes: 1, realTime: true})
			r.Leader()
			config := r.ClientConfig()
			line, deliver := r.delayingLine(config.Addresses[0], passed)
			config.Addresses = []string{line, config.Addresses[0]}
			_, err := client.Suspend(r.ctx, config)
			require.NoError(t, err)
			r.act(client.Resume)

			deliver()
			r.snapshot()
			require.False(t, r.Node(1).Status().Suspended)
		})
	}
}
