package main

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/lockstep-rsm/lockstep/bench/harness"
	"github.com/lockstep-rsm/lockstep/bench/harness/report"
)

// usual is the setup in which the targets are stated, without a load.
func usual(system, layout string) report.Setup {
	return report.Setup{System: system, Layout: layout, Workload: "echo", Nodes: 3, Sessions: 1, PayloadBytes: usualPayload}
}

// peak is the highest throughput of any closed loop of a setup, or 0 if it has none.
func peak(rows []report.Row, setup report.Setup) (best float64) {
	for _, row := range rows {
		setup.InFlight = row.InFlight
		if row.Setup == setup {
			best = max(best, row.MessagesPerSecond)
		}
	}
	return best
}

func find(rows []report.Row, setup report.Setup) report.Row {
	for _, row := range rows {
		if row.Setup == setup {
			return row
		}
	}
	return report.Row{}
}

type ratios []string

// add leaves out a ratio of which a side was not measured.
func (r *ratios) add(what string, ours, theirs float64, unit string) {
	if ours > 0 && theirs > 0 {
		*r = append(*r, fmt.Sprintf("%s: %.2f times (%s against %s %s)", what, ours/theirs, humanize.Comma(int64(ours)), humanize.Comma(int64(theirs)), unit))
	}
}

// ownRatios sets Lockstep's other peaks against that of one session's echo.
func ownRatios(rows []report.Row) (r ratios) {
	for _, layout := range []harness.Layout{harness.Processes, harness.Single} {
		echo := usual(report.Lockstep, string(layout))
		crowd, secure, events := echo, echo, echo
		crowd.Sessions, secure.TLS, events.Workload = manySessions, true, publish(0).Name
		r.add(fmt.Sprintf("Peak with one event for each message against echo, %s", layout), peak(rows, events), peak(rows, echo), "messages/s")
		r.add(fmt.Sprintf("Peak of 5,000 sessions against one, %s", layout), peak(rows, crowd), peak(rows, echo), "messages/s")
		r.add(fmt.Sprintf("Peak with TLS against without, %s", layout), peak(rows, secure), peak(rows, echo), "messages/s")
	}
	return r
}

// peerRatios sets Lockstep against each other system.
func peerRatios(rows []report.Row) (r ratios) {
	layouts := []string{string(harness.Processes), string(harness.Single)}
	seen := map[string]bool{report.Lockstep: true}
	for _, row := range rows {
		peer := row.System
		if seen[peer] {
			continue
		}
		seen[peer] = true
		best := max(peak(rows, usual(peer, layouts[0])), peak(rows, usual(peer, layouts[1])))
		for _, layout := range layouts {
			ours, theirs := usual(report.Lockstep, layout), usual(peer, layout)
			against := fmt.Sprintf("lockstep against %s, %s", peer, layout)
			r.add(fmt.Sprintf("Peak, lockstep in %s against %s in its better layout", layout, peer), peak(rows, ours), best, "messages/s")
			ours.InFlight, theirs.InFlight = 1, 1
			r.add("p50 with one in flight, "+against, find(rows, ours).P50, find(rows, theirs).P50, "µs")
			ours.InFlight, theirs.InFlight, ours.Rate, theirs.Rate = 0, 0, usualRate, usualRate
			r.add("p99 at 100,000/s, "+against, find(rows, ours).P99, find(rows, theirs).P99, "µs")
		}
	}
	ours, theirs := usual("lockstep-spin", layouts[0]), usual("aeron", layouts[0])
	ours.InFlight, theirs.InFlight = 1, 1
	r.add("p50 with one in flight, lockstep-spin against aeron, processes", find(rows, ours).P50, find(rows, theirs).P50, "µs")
	return r
}
