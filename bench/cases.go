package main

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/bench/harness"
)

const manySessions = 5_000

// sweep goes from one message in flight to saturation, and through fixed rates.
func sweep() (cases []harness.Case) {
	echo := harness.Echo(usualPayload)
	for _, inFlight := range []int{1, 16, 256, 2_048, peakInFlight} {
		cases = append(cases, harness.Case{Workload: echo, InFlight: inFlight})
	}
	for _, rate := range []int{10_000, usualRate, 500_000} {
		cases = append(cases, harness.Case{Workload: echo, Rate: rate})
	}
	return cases
}

// standardSet is the sweep, and then its peak with one thing changed at a time.
func standardSet() []harness.Case {
	echo := harness.Echo(usualPayload)
	return append(sweep(),
		harness.Case{Workload: harness.Echo(32), InFlight: peakInFlight},
		harness.Case{Workload: harness.Echo(288), InFlight: peakInFlight},
		harness.Case{Workload: harness.Echo(1_024), InFlight: peakInFlight},
		harness.Case{Workload: echo, InFlight: peakInFlight, Sessions: 100},
		harness.Case{Workload: echo, InFlight: peakInFlight, Sessions: manySessions},
		harness.Case{Workload: echo, InFlight: peakInFlight, Nodes: 1},
		harness.Case{Workload: echo, InFlight: peakInFlight, Nodes: 5},
		harness.Case{Workload: echo, InFlight: peakInFlight, TLS: true},
		harness.Case{Workload: publish(usualPayload), InFlight: peakInFlight},
		harness.Case{Workload: exchange(), InFlight: peakInFlight},
	)
}

var selectionFlags = []string{"workload", "payload", "in-flight", "rate", "sessions", "nodes", "layout", "tls", "spin", "link-delay"}

// selection is the cases that flags choose.
type selection struct {
	workloads, layouts                         []string
	payloads, inFlight, rates, sessions, nodes []int
	tls, spin                                  []bool
	linkDelays                                 []time.Duration
}

func (s *selection) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&s.workloads, "workload", []string{"echo"}, "echo, publish, exchange")
	flags.IntSliceVar(&s.payloads, "payload", []int{usualPayload}, "bytes in an echo message")
	flags.IntSliceVar(&s.inFlight, "in-flight", nil, "closed loop: messages in flight over all sessions (default 16384, unless --rate is given)")
	flags.IntSliceVar(&s.rates, "rate", nil, "open loop: messages a second over all sessions")
	flags.IntSliceVar(&s.sessions, "sessions", []int{1}, "client sessions")
	flags.IntSliceVar(&s.nodes, "nodes", []int{3}, "nodes in the cluster")
	flags.StringSliceVar(&s.layouts, "layout", []string{string(harness.Processes)}, "processes, single")
	flags.BoolSliceVar(&s.tls, "tls", []bool{false}, "TLS and authentication, for clients and between nodes; --tls=false,true measures both")
	flags.Lookup("tls").NoOptDefVal = "true"
	flags.BoolSliceVar(&s.spin, "spin", []bool{false}, "nodes and client poll instead of sleeping; --spin=false,true measures both")
	flags.Lookup("spin").NoOptDefVal = "true"
	flags.DurationSliceVar(&s.linkDelays, "link-delay", []time.Duration{0}, linkDelayUsage)
}

func (s *selection) cases() ([]harness.Case, error) {
	err := cmp.Or(positive("in-flight", s.inFlight...), positive("rate", s.rates...), positive("sessions", s.sessions...), positive("nodes", s.nodes...))
	if err != nil {
		return nil, err
	}
	var workloads []harness.Workload
	for _, name := range s.workloads {
		for _, payload := range s.payloads {
			w, err := workloadNamed(name, payload)
			if err != nil {
				return nil, err
			}
			workloads = append(workloads, w)
			if name == "exchange" {
				break
			}
		}
	}
	var cases []harness.Case
	for _, inFlight := range s.inFlight {
		cases = append(cases, harness.Case{InFlight: inFlight})
	}
	for _, rate := range s.rates {
		cases = append(cases, harness.Case{Rate: rate})
	}
	if len(cases) == 0 {
		cases = []harness.Case{{InFlight: peakInFlight}}
	}
	cases = cross(cases, s.sessions, func(c *harness.Case, n int) { c.Sessions = n })
	cases = cross(cases, workloads, func(c *harness.Case, w harness.Workload) { c.Workload = w })
	cases = cross(cases, s.nodes, func(c *harness.Case, n int) { c.Nodes = n })
	cases = cross(cases, s.tls, func(c *harness.Case, on bool) { c.TLS = on })
	cases = cross(cases, s.spin, func(c *harness.Case, on bool) { c.Spin = on })
	cases = cross(cases, s.linkDelays, func(c *harness.Case, d time.Duration) { c.LinkDelay = d })
	return cross(cases, s.layouts, func(c *harness.Case, l string) { c.Layout = harness.Layout(l) }), nil
}

// cross repeats the cases for each value.
func cross[T any](cases []harness.Case, values []T, set func(*harness.Case, T)) (product []harness.Case) {
	for _, value := range values {
		for _, c := range cases {
			set(&c, value)
			product = append(product, c)
		}
	}
	return product
}
