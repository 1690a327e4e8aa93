package peers

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var shortTrial = Trial{PayloadBytes: 64, InFlight: 1, Duration: time.Second}

// TestMain lets the test binary stand in for a peer's process.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "fake" {
		os.Exit(m.Run())
	}
	fmt.Println("a line of logging\nready")
	switch os.Args[2] {
	case "answers":
		var word string
		var bytes, ignored int
		for {
			if _, err := fmt.Scanln(&word, &bytes, &ignored, &ignored, &ignored, &ignored); err != nil {
				return
			}
			fmt.Printf("result {\"messages\":%d,\"elapsed_ns\":1}\n", bytes)
		}
	case "dies":
		_, _ = os.Stdin.Read(make([]byte, 1))
		fmt.Fprintln(os.Stderr, "disk full")
		os.Exit(3)
	case "hangs":
		_, _ = io.Copy(io.Discard, os.Stdin)
	}
}

func startFake(t *testing.T, dir string, behaviours ...string) *Cluster {
	self, err := os.Executable()
	require.NoError(t, err)
	peer := Peer{System: "fake", launch: func(ctx context.Context, c *Cluster, dir string) error {
		for _, behaviour := range behaviours {
			if err := c.spawn(behaviour, dir, self, "fake", behaviour); err != nil {
				return err
			}
		}
		return c.awaitReady(ctx)
	}}
	c, err := peer.Start(t.Context(), dir)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func TestClusterRunsTrialsAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	c := startFake(t, dir, "hangs", "answers")
	_, err := c.Run(t.Context(), Trial{})
	require.ErrorContains(t, err, "payload of 0 bytes")
	for _, bytes := range []int{32, 288} {
		result, err := c.Run(t.Context(), Trial{PayloadBytes: bytes, Rate: 1, Duration: time.Second})
		require.NoError(t, err)
		require.EqualValues(t, bytes, result.Messages)
	}

	children := c.children
	require.NoError(t, c.Close())
	for _, ch := range children {
		require.NotNil(t, ch.cmd.ProcessState)
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
	_, err = c.Run(t.Context(), shortTrial)
	require.ErrorContains(t, err, "closed")
}

func TestDeathOfANodeFailsTheTrialWithItsLastWords(t *testing.T) {
	c := startFake(t, t.TempDir(), "dies", "hangs")
	_, err := fmt.Fprintln(c.children[0].stdin)
	require.NoError(t, err)
	_, err = c.Run(t.Context(), shortTrial)
	require.ErrorContains(t, err, "dies ended")
	require.ErrorContains(t, err, "disk full")
}

func TestCancelledTrialIsNotAnsweredByTheNext(t *testing.T) {
	c := startFake(t, t.TempDir(), "hangs")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := c.Run(ctx, shortTrial)
	require.ErrorIs(t, err, context.Canceled)
	_, err = c.Run(t.Context(), shortTrial)
	require.ErrorIs(t, err, context.Canceled)
}

func TestPrepareSaysWhatIsMissing(t *testing.T) {
	for _, name := range []string{"PATH", "HOME", "XDG_CACHE_HOME", "LocalAppData"} {
		t.Setenv(name, t.TempDir())
	}
	ready, skipped := Prepare(t.Context(), io.Discard)
	require.Empty(t, ready)
	require.Len(t, skipped, 2)
	require.EqualError(t, skipped[0],
		"aeron and aeron-nosync: java is not on the PATH: install Java 17 or later, and Maven")
	require.ErrorContains(t, skipped[1], "dragonboat and hashicorp")

	_, skipped = Prepare(t.Context(), io.Discard, "floor")
	require.Len(t, skipped, 1)
	require.Regexp(t, "^floor: ", skipped[0].Error())
}

func TestAeronSyncsUnlessItSaysNot(t *testing.T) {
	for _, cores := range []int{1, 2, 4, 8, 64} {
		for _, layout := range []string{layoutProcesses, layoutSingle} {
			for level, sync := range []bool{false, true} {
				settings := chooseAeronSettings(sync, layout, cores)
				args := strings.Join(settings.jvmArguments(), " ")
				require.Equal(t, 3, strings.Count(args, fmt.Sprint("file.sync.level=", level)))
				require.Contains(t, settings.String(), fmt.Sprint("file sync level ", level))
			}
		}
	}
}
