package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

// Every order is a bid of 1 at a price below the band. So a replica's book counts the orders that came before it.
func TestABandSetUnderLoadAppliesFromOneOrderEverywhere(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts processes")
	}
	w := newWorkspace(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	layout, err := cluster.Init(filepath.Join(w.dir, "cluster"), 3)
	require.NoError(t, err)
	config, err := client.LoadConfig(layout.Client)
	require.NoError(t, err)
	var nodes []*exec.Cmd
	for _, path := range layout.Nodes {
		nodes = append(nodes, w.command("node", "--config", path))
		require.NoError(t, nodes[len(nodes)-1].Start())
	}
	_, err = client.SetValue(ctx, config, client.Set{Name: "instrument/DEMO"})
	require.NoError(t, err)

	var band client.Change
	accepted := bidUntilRejected(ctx, t, config, func() {
		band, err = client.SetValue(ctx, config, client.Set{Name: "band/DEMO", Text: "95..105", DependsOn: []string{"instrument/DEMO"}})
		require.NoError(t, err)
	})
	want := wire.EncodeDepth([]trading.Level{{Price: 90, Quantity: accepted}}, nil)
	request := wire.DepthRequest{Instrument: trading.Demo}.Encode()

	// Each member's own service writes an image here. Its replay must arrive at the same.
	position, err := client.Snapshot(ctx, config)
	require.NoError(t, err)
	var status client.ClusterStatus
	require.Eventually(t, func() bool {
		status, err = client.Status(ctx, config)
		return err == nil && !slices.ContainsFunc(status.Members, func(m client.MemberStatus) bool { return m.ImagePosition != position })
	}, time.Minute, 10*time.Millisecond)
	for i, node := range nodes {
		require.Equal(t, status.Members[0].ImageDigest, status.Members[i].ImageDigest)
		require.NoError(t, node.Process.Kill())
		require.Error(t, node.Wait())
	}
	for i := range nodes {
		for _, to := range []client.Position{band.Position, position} {
			dir := filepath.Join(w.dir, "cluster", fmt.Sprint("node-", i+1))
			result, err := cluster.Replay(ctx, cluster.ReplayOptions{Dir: dir, To: to}, engine.New)
			require.NoError(t, err)
			require.Zero(t, result.From)
			answer, err := result.Service.OnQuery(service.Query{Request: request})
			require.NoError(t, err)
			require.Equal(t, want, answer.Payload, "member %d at position %d", i+1, to)
			if to == position {
				require.Equal(t, []cluster.ReplayedImage{{Position: position, Recorded: result.Images[0].Recorded}}, result.Images)
			}
		}
	}
}

// bidUntilRejected keeps orders in flight from before setBand until well after, and returns how many were accepted.
func bidUntilRejected(ctx context.Context, t *testing.T, config client.Config, setBand func()) (accepted int64) {
	const window = 2000
	session, err := client.Dial(ctx, config)
	require.NoError(t, err)
	rejected := 0
	loaded, done := make(chan struct{}), make(chan error, 1)
	go func() {
		done <- func() error {
			for id := trading.OrderID(1); rejected < window; id++ {
				order := trading.Order{Action: trading.New, ID: id, Side: trading.Buy, Price: 90, Quantity: 1, TimeInForce: trading.Day}
				if _, err := session.Send(ctx, wire.AppendOrder(nil, order)); err != nil {
					return err
				}
				if id == 2*window {
					close(loaded)
				} else if id <= window {
					continue
				}
				reply, err := session.Receive(ctx)
				switch reports, _ := wire.DecodeReports(nil, reply.Payload); {
				case err != nil:
					return err
				case reports[0].Event == trading.Accepted && rejected == 0:
					accepted++
				case reports[0].Reason == trading.OutsideBand:
					rejected++
				default:
					return fmt.Errorf("after %d were accepted and %d rejected: %+v", accepted, rejected, reports)
				}
			}
			return session.Close(ctx)
		}()
	}()
	select {
	case <-loaded:
	case err := <-done:
		require.FailNow(t, "the load ended early", "%v", err)
	}
	setBand()
	require.NoError(t, <-done)
	require.GreaterOrEqual(t, accepted, int64(window-1))
	return accepted
}
