package cluster_test

import (
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// dialThroughRelay opens a session with a cluster of one over a line that the test can cut. The client
// learns the node's own address on the way, and reconnects to that.
func (r *rig) dialThroughRelay() (s *client.Session, cut func()) {
	r.t.Helper()
	r.Leader()
	config := r.ClientConfig()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(r.t, err)
	far, err := net.Dial("tcp", config.Addresses[0])
	require.NoError(r.t, err)
	var relaying sync.WaitGroup
	relaying.Go(func() {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		defer near.Close()
		relaying.Go(func() { _, _ = io.Copy(far, near) })
		_, _ = io.Copy(near, far)
	})
	cut = func() {
		_, _ = listener.Close(), far.Close()
		relaying.Wait()
	}
	r.t.Cleanup(cut)

	config.Addresses = []string{listener.Addr().String()}
	s, err = client.Dial(r.ctx, config)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = abandon(s) })
	return s, cut
}

func TestACutLineLeavesNoGapAndNoDuplicate(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigOptions{nodes: 1})
	s, cut := r.dialThroughRelay()
	g := r.hang(1)
	r.send(s, "in the log")
	r.await("the first is being applied", g.reached.Load)
	r.send(s, "on the line")

	cut()
	r.send(s, "not yet sent")
	g.open()

	r.expect(s, "in the log", "on the line", "not yet sent")
	r.requireJournal("init", "open 1", "in the log", "on the line", "not yet sent")
}

func TestAClientThatWaitsForABusyServiceToResumeItDoesNotExpire(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigOptions{nodes: 1, configure: withShortSessions})
	s, cut := r.dialThroughRelay()
	g := r.hang(1)
	r.send(s, "slow")
	r.await("the service is busy", g.reached.Load)

	cut()
	r.requireNoOpen(shortSession)
	g.open()

	r.expect(s, "slow")
	r.say(s, "still here")
}
