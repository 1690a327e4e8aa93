package observetests

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/cluster/internal/testrig"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

func simulated(t *testing.T, configure func(*cluster.Config)) *clustertest.Cluster {
	return clustertest.Start(t, newTally, clustertest.Options{Simulate: true, Configure: configure})
}

func lone(t *testing.T) *testrig.Rig {
	return testrig.FromInit(t, cluster.Init, 1, func(cluster.MemberID) service.ClusteredService { return newTally() })
}

func TestALineAppearsOnceThroughFailoversReplaysAndReplacements(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		var log testkit.Log
		c := simulated(t, func(c *cluster.Config) { c.Logger = log.Logger(slog.LevelInfo) })
		s := c.Dial()
		for _, upset := range []func(){
			func() { c.Restart(c.Leader()) },
			func() { c.Restart(c.Members()...) },
			func() { c.Replace(c.Leader()) }, // an empty directory replays terms that its member has led
			func() { c.Partition(c.Leader()) },
			c.Heal,
			func() {
				_, err := client.Snapshot(t.Context(), c.ClientConfig())
				require.NoError(t, err)
			},
			func() { c.Replace(c.Leader()) },
			func() { c.Restart(c.Members()...) },
		} {
			call(t, s, 5, nil)
			for range 5 {
				_, err := s.Send(t.Context(), nil) // these are in flight
				require.NoError(t, err)
			}
			require.NoError(t, s.Flush(t.Context()))
			upset()
		}
		call(t, s, 1, nil)
		require.NoError(t, s.Close(t.Context()))
		c.Sync()
		c.Stop(c.Members()...)
		require.Empty(t, missing(t, log.String(), 81))
	})
}

func TestAHookThatRunsOnOneNodeLogsThere(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		var log testkit.Log
		c := simulated(t, func(c *cluster.Config) { c.Logger = log.Logger(slog.LevelInfo) })
		follower := c.Leader()%3 + 1
		_, err := client.Snapshot(t.Context(), c.ClientConfig())
		require.NoError(t, err)
		reader, err := client.NewReader(c.ClientConfig())
		require.NoError(t, err)
		_, err = reader.Query(t.Context(), nil)
		require.NoError(t, err)
		reader.Close()
		time.Sleep(time.Second)
		c.Restart(follower)
		c.Stop(c.Members()...)
		own := fmt.Sprintf("member=%d logger=service", follower)
		require.Equal(t, []int{2, 1, 2, 3, 1}, []int{
			log.Count("tally starts", own), log.Count("tally is saved", own), log.Count("tally ends", own), log.Count("tally is saved"), log.Count("tally is asked"),
		})
	})
}

// heldHandler blocks in every call for the service's lines, until it is let go.
type heldHandler struct {
	slog.Handler
	isService bool
	held      chan struct{}
}

func (h heldHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return heldHandler{h.Handler.WithAttrs(attrs), h.isService || attrs[0].Key == "logger", h.held}
}

func (h heldHandler) Handle(ctx context.Context, record slog.Record) error {
	if h.isService {
		<-h.held
	}
	return h.Handler.Handle(ctx, record)
}

func TestABlockedHandlerDoesNotHoldUpTheService(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		var log testkit.Log
		handler := heldHandler{Handler: log.Logger(slog.LevelInfo).Handler(), held: make(chan struct{})}
		c := simulated(t, func(c *cluster.Config) { c.Logger = slog.New(handler) })
		s := c.Dial()
		call(t, s, 20, nil)
		require.NoError(t, s.Close(t.Context()))
		require.Zero(t, log.Count("tallied"))
		close(handler.held)
		c.Stop(c.Members()...)
		require.Empty(t, missing(t, log.String(), 20))
	})
}

func TestANodeStopsThoughItsHandlerBlocks(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		var log testkit.Log
		handler := heldHandler{Handler: log.Logger(slog.LevelInfo).Handler(), held: make(chan struct{})}
		release := time.AfterFunc(time.Minute, func() { close(handler.held) })
		c := simulated(t, func(c *cluster.Config) { c.Logger = slog.New(handler) })
		s := c.Dial()
		call(t, s, 5, nil)
		require.NoError(t, s.Close(t.Context()))
		c.Stop(c.Members()...)
		require.True(t, release.Stop(), "the stop has waited for the handler")
		close(handler.held)
		c.Restart(c.Members()...)
		c.Sync()
		c.Stop(c.Members()...)
		require.Empty(t, missing(t, log.String(), 5))
	})
}

func TestTheLinesStayOutOfThePageAndTheMarkAndAReplayShowsThemOnRequest(t *testing.T) {
	t.Parallel()
	r := lone(t)
	r.StartAll()
	call(t, r.Dial(r.Clients), 3, nil)
	r.Await("the lines are written", func() bool { return r.Log.Count("tallied") == 3 })
	require.NotContains(t, get(t, r.Layout.Pages[0]), "tallied")
	r.Stop(1)
	mark, err := cluster.Describe(r.Ctx, r.Configs[1].Dir)
	require.NoError(t, err)
	require.NotContains(t, fmt.Sprint(mark), "tallied")

	var replayed testkit.Log
	_, err = cluster.Replay(r.Ctx, cluster.ReplayOptions{Dir: r.Configs[1].Dir, Logger: replayed.Logger(slog.LevelWarn)}, newTally)
	require.NoError(t, err)
	require.Empty(t, missing(t, replayed.String(), 3))
	for line := range strings.Lines(replayed.String()) {
		require.Equal(t, 1, r.Log.Count(line[strings.Index(line, "position="):]), "its position and time are as they were")
	}
}

func TestARestoredClusterReportsOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	old, restored := lone(t), lone(t)
	old.StartAll()
	call(t, old.Dial(old.Clients), 3, nil)
	path := filepath.Join(t.TempDir(), "backup")
	_, err := client.Backup(old.Ctx, old.Clients, path, client.BackupOptions{})
	require.NoError(t, err)
	old.Stop(1)

	restored.Configs[1].Dir = t.TempDir()
	_, err = cluster.Restore(restored.Ctx, path, cluster.RestoreOptions{Nodes: restored.AllConfigs()})
	require.NoError(t, err)
	restored.StartAll()
	call(t, restored.Dial(restored.Clients), 2, nil)
	require.Regexp(t, `tally_message_bytes_count\{.*\} 2\n`, get(t, restored.Layout.Pages[0]+"metrics"))
	restored.Stop(1)
	require.Equal(t, []int{1, 2, 3}, missing(t, restored.Log.String(), 5))
}

func TestTheLinesOfAHookThatPanicsAreWritten(t *testing.T) {
	t.Parallel()
	r := lone(t)
	r.StartAll()
	_, err := r.Dial(r.Clients).Send(r.Ctx, []byte("panic"))
	require.NoError(t, err)
	<-r.Nodes[1].Done()
	require.Empty(t, missing(t, r.Log.String(), 1))
}

func get(t *testing.T, url string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}
