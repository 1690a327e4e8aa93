package securitytests

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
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
		await(t, "the port is full, and says so", func() bool { return dropped[i].Load() > limit })
	}
	r.log.await(t, "max_unauthenticated is reached", nil)

	assert.Equal(t, "old", principalOf(t, old))
	assert.Equal(t, "new", principalOf(t, r.DialAs("new")))
	r.Restart(r.Members()...)
	assert.Equal(t, "old", principalOf(t, old))
	assert.NoError(t, ctx.Err(), "the strangers were there to the end")
}

// It is not parallel, since it takes all the CPU that there is.
func TestACrowdGetsBackInAfterAFailover(t *testing.T) {
	sessions, limit := 5000, int64(0)
	if testing.Short() {
		sessions, limit = 160, 16
	}
	r := startRig(t, 3, func(c *cluster.Config) {
		c.MaxUnauthenticated, c.SessionTimeout, c.Logger = limit, 10*time.Minute, quiet(t)
	})
	config := r.ConfigAs("alice")
	config.ReconnectTimeout = 5 * time.Minute
	config.Addresses[0], config.Addresses[r.Leader()-1] = config.Addresses[r.Leader()-1], config.Addresses[0]
	all := make([]*client.Session, sessions)
	together := func(do func(i int) error) {
		errs := make([]error, sessions)
		var running sync.WaitGroup
		for i := range sessions {
			running.Go(func() { errs[i] = do(i) })
		}
		running.Wait()
		for _, err := range errs {
			require.NoError(t, err)
		}
	}
	start := time.Now()
	together(func(i int) (err error) {
		all[i], err = client.Dial(t.Context(), config)
		return err
	})
	leader := r.Leader()
	term := r.Node(leader).Status().Term
	t.Logf("opened in %v, by term %d", time.Since(start), term)

	start = time.Now()
	r.Stop(leader)
	together(func(i int) error {
		_, err := all[i].Call(t.Context(), nil)
		return err
	})
	t.Logf("back in after %v and %d elections", time.Since(start), r.Node(r.Leader()).Status().Term-term)
	together(func(i int) error { return all[i].Close(t.Context()) })
}
