package cluster_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func TestADeadClientIsDisconnectedAndALiveOneIsNotHoweverOftenTheLeaderChanges(t *testing.T) {
	const term = 700 * time.Millisecond
	for name, change := range map[string]func(*rig){
		"handovers": func(r *rig) {
			_, err := r.transfer(0)
			require.NoError(r.t, err)
		},
		"partitions of the leader": func(r *rig) {
			r.Partition(r.Leader())
			r.Leader()
			r.Heal()
		},
		"restarts of the leader": func(r *rig) { r.Restart(r.Leader()) },
		"restarts of all from an image, after an outage": func(r *rig) {
			r.act(client.Snapshot)
			r.Stop(r.Members()...)
			time.Sleep(2 * time.Second)
			r.Restart(r.Members()...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startRig(t, rigOptions{})
				dial := func(name string) *client.Session {
					config := r.ClientConfig()
					config.Session.Name = name
					s, err := client.Dial(r.ctx, config)
					require.NoError(t, err)
					t.Cleanup(s.Detach)
					return s
				}
				live := dial("live")
				dial("dead").Detach()

				var served time.Duration
				for !slices.Contains(r.probes[r.Leader()].journal(), "disconnect dead") {
					require.Less(t, served, 8*time.Second, "the dead client is still connected")
					change(r)
					r.Leader()
					time.Sleep(term)
					served += term
				}
				assert.Greater(t, served, 4*time.Second, "it had no time to find a leader")
				r.say(live, "here")
				assert.NotContains(t, r.probes[r.Leader()].journal(), "disconnect live")
			})
		})
	}
}
