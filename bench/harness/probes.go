package harness

import (
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/harness/report"
	"github.com/lockstep-rsm/lockstep/bench/internal/load"
	"github.com/lockstep-rsm/lockstep/bench/internal/testbed"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// probe is a process of a trial. Its CPU time, times share, is added to account.
type probe struct {
	testbed.Probe
	name    string
	account *float64
	share   float64
}

type probes struct {
	all []probe
	cpu *report.CPU
}

func (t target) probes(layout Layout, leader client.MemberID) probes {
	cpu := new(report.CPU)
	if layout == Single {
		return probes{[]probe{{new(testbed.Self), "single", &cpu.Total, 0}}, cpu}
	}
	all := []probe{{new(testbed.Self), "client", &cpu.Client, 1}}
	if t.bed != nil {
		processes := t.bed.Processes()
		for i, p := range processes {
			if client.MemberID(i+1) == leader {
				all = append(all, probe{p, "leader", &cpu.Leader, 1})
			} else {
				all = append(all, probe{p, fmt.Sprintf("follower%d", i+1), &cpu.Follower, 1 / float64(len(processes)-1)})
			}
		}
	}
	return probes{all, cpu}
}

// watch covers the measured part of a run. It gives no CPU times if no message was answered in it, or
// if busy processes were so slow to answer that their times cover different spans.
func (ps probes) watch(run *load.Run, plan load.Plan, profilePrefix string) (_ *report.CPU, err error) {
	if !run.Sleep(plan.Warmup - run.Now()) {
		return nil, nil
	}
	if profilePrefix != "" {
		for _, p := range ps.all {
			if err := p.StartProfile(profilePrefix + p.name + ".pprof"); err != nil {
				return nil, err
			}
			defer func() { err = errors.Join(err, p.StopProfile()) }()
		}
	}
	start, answered := run.Now(), run.Answered()
	before, err := ps.cpuTimes()
	skew := run.Now() - start
	if err != nil || !run.Sleep(plan.Warmup+plan.Duration-run.Now()) {
		return nil, err
	}
	end, answered := run.Now(), run.Answered()-answered
	after, err := ps.cpuTimes()
	skew += run.Now() - end
	if err != nil || answered == 0 || skew > (end-start)/5 {
		return nil, err
	}
	for i, p := range ps.all {
		each := float64(after[i]-before[i]) / float64(answered)
		*p.account += each * p.share
		ps.cpu.Total += each
	}
	return ps.cpu, nil
}

func (ps probes) cpuTimes() ([]time.Duration, error) {
	times := make([]time.Duration, len(ps.all))
	for i, p := range ps.all {
		usage, err := p.Usage()
		if err != nil {
			return nil, err
		}
		times[i] = usage.CPU
	}
	return times, nil
}
