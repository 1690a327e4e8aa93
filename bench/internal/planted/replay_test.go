package planted

import (
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// recordingsVariable tells the child process what to replay.
const recordingsVariable = "PLANTED_RECORDINGS"

type recording struct {
	Name, Dir string
	Image     client.Position
}

func record(t *testing.T, name string) recording {
	r := recording{Name: name, Dir: filepath.Join(t.TempDir(), "node")}
	feeFile := writeFee(t, filepath.Join(t.TempDir(), "fee"), "1")
	node, err := cluster.Start(t.Context(), cluster.Config{Dir: r.Dir, Logger: slog.New(slog.DiscardHandler)}, Factories(feeFile)[name])
	require.NoError(t, err)
	defer func() { assert.NoError(t, node.Close()) }()
	r.Image, err = trade(t.Context(), node.ClientConfig())
	require.NoError(t, err)
	// An image holds the digest of all output, so this puts the last messages on record without a wait for a checkpoint.
	_, err = client.Snapshot(t.Context(), node.ClientConfig())
	require.NoError(t, err)
	return r
}

func TestReplay(t *testing.T) {
	if list := os.Getenv(recordingsVariable); list != "" {
		replayAll(t, list)
		return
	}
	t.Setenv(FeeVariable, "1")
	var recordings []recording
	for _, name := range subjects(t, func(c claim) bool { return c.replay }) {
		recordings = append(recordings, record(t, name))
	}
	list, err := json.Marshal(recordings)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	elsewhere := exec.CommandContext(t.Context(), self, "-test.run=^TestReplay$", "-test.v")
	elsewhere.Env = append(os.Environ(), recordingsVariable+"="+string(list), FeeVariable+"=2", "TZ=Pacific/Chatham")
	output, err := elsewhere.CombinedOutput()
	t.Logf("%s", output)
	require.NoError(t, err)
	for _, r := range recordings {
		require.Contains(t, string(output), "--- PASS: TestReplay/"+r.Name+" ")
	}
}

func replayAll(t *testing.T, list string) {
	var recordings []recording
	require.NoError(t, json.Unmarshal([]byte(list), &recordings))
	factories := Factories(writeFee(t, filepath.Join(t.TempDir(), "fee"), "2"))
	for _, r := range recordings {
		t.Run(r.Name, func(t *testing.T) {
			caught := false
			for _, from := range []client.Position{0, r.Image} {
				result, err := cluster.Replay(t.Context(), cluster.ReplayOptions{Dir: r.Dir, From: from}, factories[r.Name])
				t.Logf("from %d to %d: %.100v", result.From, result.To, err)
				if errors.Is(err, cluster.ErrReplayDiffers) || result.Panic != nil {
					caught = true
				} else {
					require.NoError(t, err)
				}
			}
			require.Equal(t, r.Name != Sound, caught)
		})
	}
}
