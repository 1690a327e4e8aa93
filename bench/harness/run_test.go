package harness_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/service"
)

func TestMain(m *testing.M) {
	harness.ServeNode(squares, harness.Echo(0), faulty("panic"))
	os.Exit(m.Run())
}

// faultyEcho spoils its answer to the twentieth message.
type faultyEcho struct {
	service.ClusteredService
	fault string
	seen  int
}

func (f *faultyEcho) OnSessionMessage(s *service.ClientSession, msg []byte) {
	f.seen++
	if f.seen != 20 {
		s.Offer(msg)
		return
	}
	switch f.fault {
	case "corrupt":
		s.Offer(append([]byte{^msg[0]}, msg[1:]...))
	case "repeat":
		s.Offer(msg)
		s.Offer(msg)
	case "close":
		s.Close(7, "go away")
	case "panic":
		panic("the twentieth message")
	}
}

func faulty(fault string) harness.Workload {
	w := harness.Echo(64)
	echo := w.Service
	w.Name, w.Service = fault, func() service.ClusteredService { return &faultyEcho{ClusteredService: echo(), fault: fault} }
	return w
}

func TestAFaultyServiceFailsTheRun(t *testing.T) {
	for fault, want := range map[string]string{
		"corrupt": "reply 20, to message 20: it is not the echo",
		"repeat":  "reply 21 answers message 20, where message 21 was due",
		"drop":    "reply 20 answers message 21, where message 20 was due",
		"close":   "go away",
		"panic":   "the twentieth message",
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			c, dir := harness.Case{Workload: faulty(fault), InFlight: 8, Nodes: 1, Layout: harness.Single}, t.TempDir()
			if fault == "panic" {
				c.Layout = harness.Processes
			}
			_, err := harness.Run(t.Context(), harness.Options{Duration: time.Minute, Dir: dir}, c)
			require.ErrorContains(t, err, want)
			requireEmpty(t, dir)
		})
	}
}

func requireEmpty(t *testing.T, dir string) {
	t.Helper()
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestAWorkloadThatNodesDoNotKnowIsNamed(t *testing.T) {
	t.Parallel()
	_, err := harness.Run(t.Context(), harness.Options{Dir: t.TempDir()}, harness.Case{Workload: faulty("stranger"), InFlight: 1, Nodes: 1})
	require.ErrorContains(t, err, `workload "stranger" was not given to harness.ServeNode`)
}

func TestRoundsAreInterleaved(t *testing.T) {
	t.Parallel()
	var progress strings.Builder
	dir := t.TempDir()
	result, err := harness.Run(t.Context(), harness.Options{Duration: 20 * time.Millisecond, Repeats: 2, Floor: true, Dir: dir, Progress: &progress},
		harness.Case{Workload: harness.Echo(32), Rate: 1_000, Nodes: 1, Layout: harness.Single},
		// This window is larger than all the buffers between the client and the service.
		harness.Case{Workload: harness.Echo(1_024), InFlight: 16_384, Nodes: 1, Layout: harness.Single},
	)
	require.NoError(t, err)
	require.Regexp(t, `^(.* 32 B.*\n.* 1024 B.*\n){2}$`, progress.String())
	require.Len(t, result.Rows, 2)
	require.Equal(t, 2, result.Rows[0].Repeats)
	require.EqualValues(t, 40, result.Rows[0].Messages)
	require.Positive(t, result.Floor.DiskMBPerSecond)
	require.Positive(t, result.Floor.Loopback.P50)
	requireEmpty(t, dir)
}

func TestATimeLimitDropsRounds(t *testing.T) {
	t.Parallel()
	result, err := harness.Run(t.Context(), harness.Options{Duration: 10 * time.Millisecond, Repeats: 5, TimeLimit: time.Millisecond, Dir: t.TempDir()},
		harness.Case{Workload: harness.Echo(32), InFlight: 1, Nodes: 1, Layout: harness.Single})
	require.NoError(t, err)
	require.Equal(t, 1, result.Rows[0].Repeats)
	require.Equal(t, []string{"Only 1 of 5 rounds fitted in the time."}, result.Notes)
}

func TestEachProcessIsProfiled(t *testing.T) {
	t.Parallel()
	profiles := filepath.Join(t.TempDir(), "new")
	_, err := harness.Run(t.Context(), harness.Options{Duration: 50 * time.Millisecond, Dir: t.TempDir(), ProfileDir: profiles},
		harness.Case{Workload: harness.Echo(64), InFlight: 64})
	require.NoError(t, err)
	for pattern, count := range map[string]int{"*-client.pprof": 1, "*-leader.pprof": 1, "*-follower?.pprof": 2} {
		paths, err := filepath.Glob(filepath.Join(profiles, pattern))
		require.NoError(t, err)
		require.Len(t, paths, count)
		for _, path := range paths {
			profile, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NotEmpty(t, profile)
		}
	}
}

func TestARunningClusterIsLoadedAndLeftRunning(t *testing.T) {
	t.Parallel()
	echo := harness.Echo(64)
	node, err := cluster.Start(t.Context(), cluster.Config{Dir: t.TempDir()}, echo.Service)
	require.NoError(t, err)
	defer node.Close()
	echo.Service = nil
	result, err := harness.Run(t.Context(), harness.Options{Duration: 50 * time.Millisecond, Cluster: new(node.ClientConfig())},
		harness.Case{Workload: echo, Rate: 2_000, Sessions: 3})
	require.NoError(t, err)
	require.Equal(t, "lockstep, running, echo of 64 B, 1 node, 3 sessions, 2,000/s", result.Rows[0].String())
	require.EqualValues(t, 100, result.Rows[0].Messages)
	require.True(t, node.Status().Ready)
}

func TestBadCasesAreRefusedBeforeAnyRuns(t *testing.T) {
	echo := harness.Echo(64)
	for want, c := range map[string]harness.Case{
		"a name and a generator": {InFlight: 1},
		"has no service":         {Workload: harness.Workload{Name: "x", Generator: echo.Generator}, InFlight: 1},
		`not "threads"`:          {Workload: echo, InFlight: 1, Layout: "threads"},
		"1 to 9 nodes":           {Workload: echo, InFlight: 1, Nodes: 10},
		"each of 5 sessions":     {Workload: echo, InFlight: 4, Sessions: 5},
	} {
		result, err := harness.Run(t.Context(), harness.Options{}, harness.Case{Workload: echo, InFlight: 1}, c)
		require.ErrorContains(t, err, want)
		require.Nil(t, result)
	}
}

func TestEchoTellsMessagesAndSessionsApart(t *testing.T) {
	echo := harness.Echo(32)
	ours, theirs := echo.Generator(0, 2), echo.Generator(1, 2)
	for _, n := range []uint64{1, 32_767, 32_768, 1 << 40} {
		last, err := ours.Check(n, ours.Message(n))
		require.NoError(t, err)
		require.True(t, last)
		require.Len(t, ours.Message(n), 32)
		for _, other := range [][]byte{ours.Message(n + 1), theirs.Message(n), ours.Message(n)[:31]} {
			_, err = ours.Check(n, other)
			require.Error(t, err)
		}
	}
}
