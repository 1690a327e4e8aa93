package planted

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/service"
)

const (
	messages = 5
	patience = time.Minute
)

var message = []byte("an order")

func writeFee(t *testing.T, path, fee string) string {
	require.NoError(t, os.WriteFile(path, []byte(fee), 0o600))
	return path
}

// trade is what every real cluster here is given: messages, a query, a snapshot, and more messages.
func trade(ctx context.Context, config client.Config) (image client.Position, err error) {
	session, err := client.Dial(ctx, config)
	if err != nil {
		return 0, err
	}
	defer session.Detach()
	reader, err := client.NewReader(config)
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	send := func() {
		for i := 0; i < messages && err == nil; i++ {
			_, err = session.Call(ctx, message)
		}
	}
	send()
	if err == nil {
		_, err = reader.Query(ctx, nil)
	}
	if err == nil {
		image, err = client.Snapshot(ctx, config)
	}
	send()
	return image, err
}

// needsRestart lists the bugs that no replica shows until one has been restarted.
var needsRestart = []string{Sound, "readsFile", "readsEnvironment", "drainsOnSnapshot", "missingField", "panicsAfterLoad"}

// alarm returns what the cluster has noticed, if anything.
func alarm(c *clustertest.Cluster) error {
	for _, id := range c.Running() {
		select {
		case <-c.Node(id).Done():
			return c.Wait(id)
		default:
		}
		if why := c.Node(id).Status().SuspendedFor; why != "" {
			return errors.Join(cluster.ErrDiverged, errors.New(why))
		}
	}
	return nil
}

func awaitAlarm(t *testing.T, c *clustertest.Cluster) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if err := alarm(c); err != nil {
			return err
		}
	}
	t.Fatal("the cluster has noticed nothing")
	return nil
}

func TestLiveCluster(t *testing.T) {
	for _, name := range subjects(t, func(c claim) bool { return c.live }) {
		t.Run(name, func(t *testing.T) {
			// The variable is the process's, so the one service that reads it runs by itself.
			if name == "readsEnvironment" {
				t.Setenv(FeeVariable, "1")
			} else {
				t.Parallel()
			}
			feeFile := writeFee(t, filepath.Join(t.TempDir(), "fee"), "1")
			c := clustertest.Start(t, Factories(feeFile)[name], clustertest.Options{})
			if name == Sound {
				require.NoError(t, tradeAndMove(t, c, feeFile))
				_, err := trade(t.Context(), c.ClientConfig())
				require.NoError(t, errors.Join(err, alarm(c)))
				return
			}
			// More members may be fenced after the first, which clustertest would count as a failure.
			defer func() {
				for _, id := range c.Running() {
					_, _ = c.Node(id).Close(), c.Wait(id)
				}
			}()
			var err error
			if slices.Contains(needsRestart, name) {
				err = tradeAndMove(t, c, feeFile)
			} else {
				defer tradeMeanwhile(t, c.ClientConfig())()
			}
			if err == nil {
				err = awaitAlarm(t, c)
			}
			if name == "panicsAfterLoad" {
				require.ErrorAs(t, err, new(*service.PanicError))
			} else {
				require.ErrorIs(t, err, cluster.ErrDiverged)
			}
		})
	}
}

// tradeMeanwhile is for a cluster that may suspend itself, and so leave a client waiting.
func tradeMeanwhile(t *testing.T, config client.Config) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = trade(ctx, config)
	}()
	return func() {
		cancel()
		<-done
	}
}

// tradeAndMove ends by restarting a member, as if on a machine with other settings. It returns the error of that start.
func tradeAndMove(t *testing.T, c *clustertest.Cluster, feeFile string) error {
	_, err := trade(t.Context(), c.ClientConfig())
	require.NoError(t, err)
	c.Sync()
	require.NoError(t, alarm(c))
	moved := c.Leader()%3 + 1
	c.Stop(moved)
	writeFee(t, feeFile, "2")
	require.NoError(t, os.Setenv(FeeVariable, "2"))
	return c.TryRestart(moved)
}
