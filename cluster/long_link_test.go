package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// Every bound on the way counts here, from the client's buffer to the batches that may be unconfirmed.
func TestOneSessionSendsMoreThanTwoBatchesInALongRoundTrip(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		const roundTrip, messages, size = 30 * time.Millisecond, 1500, 16 << 10
		r := startLinkRig(t)
		r.network.Impose(testkit.Rule{Delay: roundTrip / 2, Match: testkit.Between(r.Members(), r.Members())})
		s := r.session
		time.Sleep(15 * time.Second) // the members forget the round trip from before

		start := time.Now()
		go func() {
			for range messages {
				if _, err := s.Send(t.Context(), make([]byte, size)); err != nil {
					return // Receive fails too
				}
			}
		}()
		for range messages {
			_, err := s.Receive(t.Context())
			require.NoError(t, err)
		}
		require.Greater(t, messages*size/int(time.Since(start)/roundTrip), 1<<20, "bytes in a round trip")
	})
}
