package cluster_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/watch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func TestAMemberWithoutALeaderKeepsItsSubscribersForAsLongAsAnElectionMayTake(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		var (
			follower   = r.follower()
			subscriber rawWatcher
			upToDate   time.Time
		)
		r.await("the follower has been up to date, and has a subscriber", func() bool {
			upToDate = time.Now()
			if r.rawWatcher(follower, watch.Want{Names: []string{"a"}}).answer().Kind != schema.BodyPush {
				return false
			}
			conn := r.connect(r.ClientConfig().Addresses[follower-1])
			subscriber = rawWatcher{t: t, conn: conn, frames: wire.NewReader(conn)}
			subscriber.say(slices.Concat([]byte(wire.Magic), []byte{wire.Version}, new(wire.Encoder).Read(""), new(wire.Encoder).Subscribe(wire.Subscribe{Stream: "s"})))
			return subscriber.answer().Kind == schema.BodyEvents
		})
		r.Partition(follower)
		frame := subscriber.answer()
		for frame.Kind == schema.BodyEvents {
			frame = subscriber.answer()
		}
		require.Equal(t, schema.BodyPlace, frame.Kind)
		assert.Equal(t, schema.OutcomeBehind, frame.Place().Outcome)
		assert.Greater(t, time.Since(upToDate), 1500*time.Millisecond)
	})
}
