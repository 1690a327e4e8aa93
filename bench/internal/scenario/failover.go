package scenario

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/load"
	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
)

// Killed names the fault of a leader whose process dies.
const Killed = "killed"

// leaderFault is a way for a leader to fail.
type leaderFault struct {
	name, description string
	// harm is what the nodes must be prepared for, if anything.
	harm    testbed.Harm
	inflict func(*testbed.Process) error
}

var leaderFaults = []leaderFault{
	{name: Killed, description: "kills of the leader", inflict: func(p *testbed.Process) error { p.Kill(); return nil }},
	{name: "frozen", description: "freezes of the leader", inflict: func(p *testbed.Process) error { p.Freeze(); return nil }},
	{name: "hung-disk", description: "hangs of the leader's disk", harm: testbed.HungDisk, inflict: (*testbed.Process).Harm},
	{name: "cut-off", description: "cuts between the leader and the other members", harm: testbed.CutOff, inflict: (*testbed.Process).Harm},
}

// LeaderFaults names the faults that Failover knows.
func LeaderFaults() (names []string) {
	for _, f := range leaderFaults {
		names = append(names, f.name)
	}
	return names
}

// CheckLeaderFaults returns an error unless there are some names, and Failover knows them.
func CheckLeaderFaults(names []string) error {
	known := LeaderFaults()
	if len(names) == 0 {
		return fmt.Errorf("name at least one of the faults %s", strings.Join(known, ", "))
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("there is no fault %q; there are: %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

// FailoverResult is the result of Failover. The gaps at its top level are those of the first of Faults.
type FailoverResult struct {
	LeaderChanges
	// Kills is how often each fault came.
	Kills  int         `json:"kills"`
	Faults []FaultGaps `json:"faults"`
}

// FaultGaps is the client's gaps under one fault.
type FaultGaps struct {
	Fault string `json:"fault"`
	ClientGaps
	description string
}

// Failover has the leader fail under an open loop, count times for each of the faults, and each time replaces its process
// and lets that catch up. Each fault has a cluster of its own. They run in the order of LeaderFaults, so kills come first.
func Failover(ctx context.Context, s Setting, faults []string, count, rate int) (FailoverResult, error) {
	result := FailoverResult{Kills: count}
	if err := CheckLeaderFaults(faults); err != nil {
		return result, err
	}
	for _, f := range leaderFaults {
		if !slices.Contains(faults, f.name) {
			continue
		}
		changes, err := s.measureLeaderChanges(ctx, testbed.Config{Harm: f.harm}, f.name+" leader", count, rate, f.replaceLeader)
		if len(result.Faults) == 0 {
			result.LeaderChanges = changes
		}
		if err != nil {
			return result, err
		}
		result.Faults = append(result.Faults, FaultGaps{Fault: f.name, ClientGaps: changes.ClientGaps, description: f.description})
	}
	return result, nil
}

// replaceLeader leaves the fault in force until the client has been served.
func (f leaderFault) replaceLeader(bed *testbed.Cluster, run *load.Run) (gap time.Duration, who string, err error) {
	before, err := bed.Settle()
	if err != nil {
		return 0, "", err
	}
	leader := bed.Processes()[before.Leader-1]
	if gap, err = gapAround(run, func() error { return f.inflict(leader) }); err != nil {
		return 0, "", err
	}
	leader.Kill()
	if err := bed.Restart(before.Leader, 0); err != nil {
		return 0, "", err
	}
	_, err = bed.Settle()
	return gap, fmt.Sprintf("node %d", before.Leader), err
}

func (r FailoverResult) String() string {
	text, messages := r.heading(), int64(0)
	for _, f := range r.Faults {
		text += fmt.Sprintf("The client's gap over %d %s under %d messages/s: median %.0f ms, worst %.0f ms\n", r.Kills, f.description, r.Rate, f.P50, f.Max)
		messages += f.Messages
	}
	return text + fmt.Sprintf("All %d messages were answered once and in order.\n", messages)
}
