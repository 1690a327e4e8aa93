package docs_test

import (
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/service"
)

type idle struct{ service.Base }

func (idle) OnStart(service.Cluster, *service.Snapshot) error { return nil }
func (idle) OnSessionMessage(*service.ClientSession, []byte)  {}
func (idle) OnTakeSnapshot(io.Writer) error                   { return nil }

func TestThePagesListEveryMetricAndNameNoOther(t *testing.T) {
	layout, err := cluster.InitTLS(t.TempDir(), 1) // one metric exists only with TLS
	require.NoError(t, err)
	config, err := cluster.LoadConfig(layout.Nodes[0])
	require.NoError(t, err)
	registry := prometheus.NewPedanticRegistry()
	config.Metrics, config.Logger, config.Archive = registry, slog.New(slog.DiscardHandler), t.TempDir()
	node, err := cluster.Start(t.Context(), config, func() service.ClusteredService { return &idle{} })
	require.NoError(t, err)
	defer func() { assert.NoError(t, node.Close()) }()
	families, err := registry.Gather()
	require.NoError(t, err)

	var rows []string
	names := map[string]bool{}
	for _, f := range families {
		rows = append(rows, fmt.Sprintf("| `%s` | %s | %s |", f.GetName(), strings.ToLower(f.GetType().String()), f.GetHelp()))
		names[f.GetName()], names[f.GetName()+"_bucket"] = true, f.GetMetric()[0].GetHistogram() != nil
	}
	require.ElementsMatch(t, rows, regexp.MustCompile("(?m)^\\| `lockstep_.*$").FindAllString(read(t, "metrics.md"), -1))
	for _, p := range allPages(t) {
		for _, name := range regexp.MustCompile(`\blockstep_\w+`).FindAllString(read(t, p.path), -1) {
			assert.True(t, names[name], "%s names %s", p.path, name)
		}
	}
}
