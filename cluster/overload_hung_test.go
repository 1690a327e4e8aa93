package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func withShortStalls(c *cluster.Config) { c.StallTimeout = 100 * time.Millisecond }

// The stall timeout is below the election timeout, so that the handover meets batches that are still being proposed.
func TestALeaderThatHangsUnderLoadHandsOver(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withShortStalls})
		loads := []*load{r.startLoad(), r.startLoad(), r.startLoad(), r.startLoad()}
		for range 3 {
			hung := r.Leader()
			g := r.hang(hung)
			r.await("the service hangs", g.reached.Load)
			for _, l := range loads {
				l.advance()
			}
			g.open()
			r.Sync()
		}
		for _, l := range loads {
			l.finish()
		}
		r.snapshot()
		for _, l := range loads {
			require.Equal(t, l.sent, r.probes[1].loads(l.session.ID()))
		}
	})
}

func TestTwoHungServicesDoNotPassTheLeadBackAndForth(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withShortStalls})
		// Member 3 is down at first, so one of the two that will hang leads.
		r.Stop(3)
		s := r.Dial()
		r.Restart(3)
		r.Sync()
		first := r.hang(1)
		r.hang(2)

		r.send(s, "first")
		r.await("the sound member leads", func() bool { return r.Node(3).Status().Role == client.Leader })
		r.requireSilence(s, "it waits for members 1 and 2")
		first.open()
		r.expect(s, "first")
		require.Equal(t, client.Leader, r.Node(3).Status().Role)
	})
}

func TestOperatorsRequestsDoNotPileUpBehindABusyService(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		const limit, requests = 16, 20
		r := startRig(t, rigOptions{nodes: 1})
		g := r.hang(1)
		r.send(r.Dial(), "slow")
		r.await("the service is busy", g.reached.Load)

		results := make(chan error, requests)
		for range requests {
			go func() {
				_, err := client.Resume(r.ctx, r.ClientConfig())
				results <- err
			}()
		}
		for range requests - limit {
			require.ErrorContains(t, <-results, "16 requests already wait")
		}
		g.open()
		for range limit {
			require.NoError(t, <-results)
		}
		r.act(client.Resume)
	})
}
