package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/service"
)

// varied leaves a mark of its variant in every part of an image.
type varied struct {
	service.Base
	variant int
	cluster service.Cluster
}

func (v *varied) OnStart(c service.Cluster, _ *service.Snapshot) error {
	v.cluster = c
	return nil
}

func (v *varied) OnSessionMessage(s *service.ClientSession, _ []byte) {
	s.Offer(fmt.Append(nil, "reply ", v.variant))
	_ = v.cluster.ScheduleTimer(service.Timer{Kind: 1, ID: 2, Deadline: time.Date(2200+v.variant, 1, 1, 0, 0, 0, 0, time.UTC)})
	_ = v.cluster.Publish(fmt.Sprint("stream", v.variant), nil)
}

func (v *varied) OnTakeSnapshot(w io.Writer) error {
	_, err := fmt.Fprint(w, strings.Repeat(".", 2*compareBytes-3), "\x1bv=", v.variant, "!")
	return err
}

func TestImagesAreInspectedVerifiedAndCompared(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, func() service.ClusteredService { return new(varied) }, clustertest.Options{Nodes: 1})
	s, dir := c.Dial(), c.Dir(1)
	_, err := s.Send(t.Context(), []byte("go"))
	require.NoError(t, err)
	require.NoError(t, s.Flush(t.Context()))
	position, err := client.Snapshot(t.Context(), c.ClientConfig())
	require.NoError(t, err)
	for _, command := range [][]string{{"log", "dump"}, {"log", "verify"}, {"snapshot", "verify"}, {"snapshot", "inspect"}} {
		_, err = execute(t, append(command, dir)...)
		require.ErrorContains(t, err, "a node is running on it")
		assert.Equal(t, 1, exitStatus(err))
	}
	c.Stop(1)
	result, err := cluster.Replay(t.Context(), cluster.ReplayOptions{Dir: dir, SaveImages: t.TempDir()}, func() service.ClusteredService { return &varied{variant: 1} })
	require.ErrorIs(t, err, cluster.ErrReplayDiffers)
	recorded, replayed := result.Images[0].Recorded, result.Images[0].Saved

	out, err := execute(t, "snapshot", "inspect", dir, "--all")
	require.NoError(t, err)
	for _, want := range []string{recorded, fmt.Sprintf("Position %d\n", position), `stream "stream0": Last 1`, "session 1: ID 1; TokenHash (not shown);", "timer 1/2:", "131074 the service's"} {
		assert.Contains(t, out, want)
	}
	out, err = execute(t, "snapshot", "diff", recorded, recorded)
	require.NoError(t, err)
	assert.Equal(t, "The images are the same.\n", out)

	out, err = execute(t, "snapshot", "diff", recorded, replayed)
	assert.Equal(t, exitFinding, exitStatus(err))
	for _, want := range []string{
		"header: Digest\n",
		"agent: stream \"stream0\"\n  a: present\n  b: (absent)\n",
		"agent: stream \"stream1\"\n  a: (absent)\n  b: present\n",
		"agent: session 1: Replies, number 1: first at offset 14\n",
		"agent: timer 1/2: Deadline\n  a: 2200-01-01T00:00:00Z\n  b: 2201-01-01T00:00:00Z\n",
		`service: first at offset 131072` + "\n" + `  a: ".....................\x1bv=" >> "0!" (end)`,
	} {
		assert.Contains(t, out, want)
	}
	out, _ = execute(t, "snapshot", "diff", recorded, replayed, "--limit", "1", "--json")
	assert.Contains(t, out, `"more":3`)

	sound, err := os.ReadFile(recorded)
	require.NoError(t, err)
	another, err := os.ReadFile(replayed)
	require.NoError(t, err)
	_, err = execute(t, "snapshot", "verify", dir, replayed)
	require.NoError(t, err)
	for want, content := range map[string][]byte{
		"fails its checksum":        bytes.Replace(sound, []byte("..."), []byte(".x."), 1),
		"ends early":                sound[:len(sound)-1],
		"follow the end":            append(bytes.Clone(sound), 0),
		"does not match its digest": another,
	} {
		require.NoError(t, os.WriteFile(recorded, content, 0o600))
		out, err = execute(t, "snapshot", "verify", dir)
		assert.Equal(t, exitFinding, exitStatus(err), want)
		assert.Contains(t, out, want)
	}
	require.NoError(t, os.Remove(recorded))
	_, err = execute(t, "snapshot", "verify", dir)
	assert.Equal(t, exitFinding, exitStatus(err))
	_, err = execute(t, "snapshot", "verify", filepath.Join(dir, "none"))
	require.ErrorIs(t, err, os.ErrNotExist)
	assert.Equal(t, 1, exitStatus(err))
}
