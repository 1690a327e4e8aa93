package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
	"github.com/lockstep-rsm/lockstep/examples/exchange/orderflow"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
)

func TestDemo(t *testing.T) {
	output := newWorkspace(t).succeed("demo", "--count=30000")
	require.Equal(t, demoKills, strings.Count(output, "SIGKILL"), output)
	require.Contains(t, output, "identical images")
	require.Contains(t, output, "none lost")
}

func TestTheAuditNoticesEveryKindOfDifference(t *testing.T) {
	type entry struct {
		row    int
		report trading.Report
	}
	orders := orderflow.Generate(1, 100)
	var right []entry
	var row int
	local := venue.New(venue.Reports(func(_ venue.Session, r trading.Report) { right = append(right, entry{row, r}) }))
	for _, o := range orders {
		row++
		local.Apply(venue.Sender{Session: 1}, o)
	}
	check := func(entries []entry) error {
		return newAudit(orders).check(func(sink feed.Sink) error {
			for _, e := range entries {
				sink.Write(e.row, e.report)
			}
			return nil
		})
	}
	require.NoError(t, check(right))

	changed := slices.Clone(right)
	changed[50].report.Quantity++
	for name, wrong := range map[string][]entry{
		"changed":       changed,
		"lost":          slices.Concat(right[:50], right[51:]),
		"repeated":      slices.Concat(right[:51], right[50:]),
		"last lost":     right[:len(right)-1],
		"last repeated": slices.Concat(right, right[len(right)-1:]),
	} {
		require.Error(t, check(wrong), name)
	}
}
