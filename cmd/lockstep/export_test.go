package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/service"
)

type publisher struct {
	fixed
	cluster service.Cluster
}

func (p *publisher) OnStart(c service.Cluster, _ *service.Snapshot) error {
	p.cluster = c
	return nil
}

func (p *publisher) OnSessionMessage(_ *service.ClientSession, msg []byte) {
	_ = p.cluster.Publish("audit", msg)
}

func TestExportWritesTheEventsBetweenTwoTimes(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, func() service.ClusteredService { return new(publisher) }, clustertest.Options{Nodes: 1})
	config := filepath.Join(t.TempDir(), "client.yaml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, "addresses: [%q]", c.ClientConfig().Addresses[0]), 0o600))
	s := c.Dial()
	for _, text := range []string{"one", "two\n\x1b[2J", "\xff", ""} {
		_, err := s.Call(t.Context(), []byte(text))
		require.NoError(t, err)
	}
	run := func(args ...string) (lines []exported) {
		out, err := execute(t, append([]string{"export", "--config", config, "--stream", "audit"}, args...)...)
		require.NoError(t, err)
		require.NotContains(t, out, "\x1b")
		for text := range strings.Lines(out) {
			var line exported
			require.NoError(t, json.Unmarshal([]byte(text), &line))
			lines = append(lines, line)
		}
		return lines
	}
	all := run()
	require.Len(t, all, 4)
	assert.Equal(t, "one", string(*all[0].Payload))
	assert.Empty(t, *all[3].Payload)

	elsewhere := time.FixedZone("", -5*3600)
	assert.Equal(t, all[1:3], run("--from", all[1].Time.In(elsewhere).Format(time.RFC3339Nano), "--to", all[3].Time.Format(time.RFC3339Nano)))
	assert.Equal(t, all[2:], run("--after", all[1].Cursor.String()))
	assert.Empty(t, run("--to", "2020-01-01"))
	texts := run("--text", "--from", "2020-01-01")
	assert.Equal(t, "two\n\x1b[2J", *texts[1].Text)
	assert.Equal(t, "\xff", string(*texts[2].Payload))

	for want, args := range map[string][]string{
		"is not a time":             {"--from", "2026-03-02T09:30:00"},
		"must be before":            {"--from", "2026-03-02", "--to", "2026-03-02"},
		"is not a cursor":           {"--after", "17"},
		`no such stream as "Audit"`: {"--stream", "Audit"},
		"another history":           {"--after", "00c0ffee00c0ffee-17"},
	} {
		_, err := execute(t, append([]string{"export", "--config", config, "--stream", "audit"}, args...)...)
		assert.ErrorContains(t, err, want)
	}
}
