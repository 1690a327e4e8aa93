package monitor

import (
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// stickyNode answers only what the liveness probe asks.
type stickyNode struct {
	Node
	stuck atomic.Bool
}

func (*stickyNode) Vitals() measure.Vitals { return measure.Vitals{} }
func (n *stickyNode) Live() bool           { return !n.stuck.Load() }

func TestTheLivenessProbeFailsWhileTheNodeIsStuck(t *testing.T) {
	network := testkit.NewTCPNetwork()
	defer network.Close()
	address, err := network.Reserve(1)
	require.NoError(t, err)
	m := New(Config{
		Member: 1, FS: vfs.NewMem(), Logger: slog.New(slog.DiscardHandler),
		HTTPAddress: address, Listen: network.Host(1).Listen, MaxUnauthenticated: 16,
	})
	require.NoError(t, m.Expose("test", nil, new(access.Guard)))
	defer m.Withdraw()
	node := new(stickyNode)
	m.Attach(node)
	for stuck, want := range map[bool]int{false: http.StatusOK, true: http.StatusServiceUnavailable} {
		node.stuck.Store(stuck)
		response, err := http.Get("http://" + address + "/livez")
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, want, response.StatusCode)
	}
}
