package cluster_test

import (
	"context"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// dialCuttable opens a session whose connections the test can cut. The client then makes new ones.
func (r *rig) dialCuttable() (s *client.Session, cut func()) {
	r.t.Helper()
	var mu sync.Mutex
	var conns []net.Conn
	config := r.ClientConfig()
	dial := config.Dial
	config.Dial = func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := dial(ctx, address)
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			conns = append(conns, conn)
		}
		return conn, err
	}
	s, err := client.Dial(r.ctx, config)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = abandon(s) })
	return s, func() {
		mu.Lock()
		defer mu.Unlock()
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
}

func TestACutLineLeavesNoGapAndNoDuplicate(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		s, cut := r.dialCuttable()
		g := r.hang(1)
		r.send(s, "in the log")
		r.await("the first is being applied", g.reached.Load)
		r.send(s, "on the line")

		cut()
		r.send(s, "not yet sent")
		g.open()

		r.expect(s, "in the log", "on the line", "not yet sent")
		r.requireJournal("init", "open 1", "in the log", "on the line", "not yet sent")
	})
}

func TestAClientThatWaitsForABusyServiceToResumeItDoesNotExpire(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1, configure: withShortSessions})
		s, cut := r.dialCuttable()
		g := r.hang(1)
		r.send(s, "slow")
		r.await("the service is busy", g.reached.Load)

		cut()
		r.requireNoOpen(shortSession)
		g.open()

		r.expect(s, "slow")
		r.say(s, "still here")
	})
}
