package cluster_test

import (
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestANodeListensAtItsListenHostAndGivesOutItsAddress(t *testing.T) {
	t.Parallel()
	config := cluster.Config{Dir: t.TempDir(), ClientAddress: "proxy.example:7400", ListenHost: "127.0.0.1", TrustedNetwork: true}
	env, listener := environment.From(t.Context()), net.Listener(nil)
	env.Listen = func(address string) (_ net.Listener, err error) {
		if address != "127.0.0.1:7400" {
			return nil, errors.New("asked to listen at " + address)
		}
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		return listener, err
	}
	factory := func() service.ClusteredService { return &versioned{supports: [2]uint32{1, 1}} }
	node, err := cluster.Start(environment.With(t.Context(), env), config, factory)
	require.NoError(t, err)
	status, err := client.Status(t.Context(), client.Config{Addresses: []string{listener.Addr().String()}})
	require.NoError(t, err)
	assert.Equal(t, "proxy.example:7400", status.Members[0].Address)
	require.NoError(t, node.Close())

	for host, want := range map[string]string{"0.0.0.0": "is beyond loopback", "0.0.0.0:7400": "with no port"} {
		_, err = cluster.Start(t.Context(), cluster.Config{Dir: config.Dir, ClientAddress: "127.0.0.1:7400", ListenHost: host}, factory)
		assert.ErrorContains(t, err, want)
	}
}
