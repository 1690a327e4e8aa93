package securitytests

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// besiege keeps strangers on one of the test's own ports until the context ends. Half are silent, and half
// send a byte a second of what could become a handshake. Each comes back a moment after it is dropped.
func besiege(ctx context.Context, running *sync.WaitGroup, address string, count int, dropped *atomic.Int64) {
	for i := range count {
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
				if err != nil {
					continue
				}
				stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
				for _, b := range []byte{22, 3, 1, 2, 0, 1, 0, 1} {
					if i%2 == 0 {
						_, _ = conn.Write([]byte{b})
					}
					_ = conn.SetReadDeadline(time.Now().Add(time.Second))
					if n, _ := conn.Read(make([]byte, 1)); n > 0 {
						dropped.Add(1)
						break
					}
				}
				stop()
				_ = conn.Close()
			}
		})
	}
}

func TestStrangersKeepOutNeitherClientsNorPeers(t *testing.T) {
	t.Parallel()
	const limit = 16
	var members []cluster.Member
	r := startRig(t, 3, func(c *cluster.Config) { c.MaxUnauthenticated, members = limit, c.Members })
	old := r.DialAs("old")

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	dropped := make([]atomic.Int64, 2*len(members))
	for i, m := range members {
		besiege(ctx, &running, m.ClientAddress, 2*limit, &dropped[2*i])
		besiege(ctx, &running, m.PeerAddress, 2*limit, &dropped[2*i+1])
	}
	for i := range dropped {
		testkit.Await(t, "the port is full, and says so", func() bool { return dropped[i].Load() > limit })
	}
	awaitWarning(t, &r.log, "the client port turns connections away", nil)
	awaitWarning(t, &r.log, "the peer port turns connections away", nil)

	assert.Equal(t, "old", principalOf(t, old))
	assert.Equal(t, "new", principalOf(t, r.DialAs("new")))
	r.Restart(r.Members()...)
	assert.Equal(t, "old", principalOf(t, old))
	assert.NoError(t, ctx.Err(), "the strangers were there to the end")
}
