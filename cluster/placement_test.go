package cluster_test

import (
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// signer answers every query with the id of its member.
type signer struct {
	service.Base
	id cluster.MemberID
}

func (signer) OnStart(service.Cluster, *service.Snapshot) error { return nil }
func (signer) OnSessionMessage(*service.ClientSession, []byte)  {}
func (signer) OnTakeSnapshot(io.Writer) error                   { return nil }
func (s signer) OnQuery(service.Query) (service.Answer, error) {
	return service.Answer{Payload: []byte{byte(s.id)}}, nil
}

func TestReadsGoToTheLeastLoadedCaughtUpMemberOfTheirGroupOrZone(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		c := clustertest.StartEach(t, func(id cluster.MemberID) service.ClusteredService { return signer{id: id} }, clustertest.Options{Simulate: true, Configure: func(c *cluster.Config) {
			c.SessionTimeout = time.Second // for a quick heartbeat
			c.Zone = fmt.Sprint("zone-", c.ID)
			if c.ID > 1 {
				c.Groups = []string{"readers"}
			}
		}})
		var leader atomic.Uint64
		open := func(wanted client.ReplicaConfig) (*client.Reader, cluster.MemberID) {
			config := c.ClientConfig()
			config.Addresses, config.Replica = config.Addresses[:1], wanted
			config.Listener = func(n client.Notice) {
				if n.Kind == client.LeaderChanged && wanted.Zone == "zone-1" {
					leader.Store(uint64(n.View.Leader))
				}
			}
			reader, err := client.NewReader(config)
			require.NoError(t, err)
			t.Cleanup(reader.Close)
			answer, err := reader.QueryStale(t.Context(), nil)
			require.NoError(t, err)
			return reader, cluster.MemberID(answer.Payload[0])
		}
		// settlesOn waits for a run of readers that chance would not explain.
		settlesOn := func(want cluster.MemberID) {
			for run, deadline := 0, time.Now().Add(testDeadline); run < 10; {
				require.True(t, time.Now().Before(deadline), "the readers never settled on member %d", want)
				reader, got := open(client.ReplicaConfig{Group: "readers"})
				reader.Close()
				require.NotEqualValues(t, 1, got)
				run++
				if got != want {
					run = 0
					<-time.After(20 * time.Millisecond)
				}
			}
		}
		for _, id := range c.Members() {
			_, got := open(client.ReplicaConfig{Zone: fmt.Sprint("zone-", id)})
			assert.Equal(t, id, got)
		}
		for range 30 {
			_, got := open(client.ReplicaConfig{Prefer: 2})
			require.EqualValues(t, 2, got)
		}
		settlesOn(3)
		c.Partition(3)
		settlesOn(2)

		// The reader in zone 1 has been idle, so only the refresh in the background can tell it of a new leader.
		next := 3 - c.Leader()
		_, err := client.TransferLeader(t.Context(), c.ClientConfig(), next)
		require.NoError(t, err)
		require.Eventually(t, func() bool { return leader.Load() == uint64(c.Leader()) }, testDeadline, 5*time.Millisecond)
	})
}
