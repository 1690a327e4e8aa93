package check

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// ServedWithin is how long a client may wait while a healthy majority can talk.
const ServedWithin = 5 * time.Second

func init() { add("served", served) }

// Coverage says how much of a run the check "served" has judged.
type Coverage struct {
	// Watched is the time in which clients ran. Healthy is the part of it in which a healthy majority could talk. Checked
	// is the part in which a wait that began and never ended would have failed the check: the same majority stayed
	// healthy for another ServedWithin, or until the run waited for its clients.
	Watched, Healthy, Checked time.Duration
	// LongestWait is the longest that a client has waited for such a majority.
	LongestWait time.Duration
}

// Add takes in another run.
func (c *Coverage) Add(other Coverage) {
	c.Watched, c.Healthy, c.Checked = c.Watched+other.Watched, c.Healthy+other.Healthy, c.Checked+other.Checked
	c.LongestWait = max(c.LongestWait, other.LongestWait)
}

func (c Coverage) String() string {
	return fmt.Sprintf("a healthy majority for %.0f%% of the time, waits checked for %.0f%%, the longest %v",
		100*c.Healthy.Seconds()/c.Watched.Seconds(), 100*c.Checked.Seconds()/c.Watched.Seconds(), c.LongestWait.Round(10*time.Millisecond))
}

// served: no client waits for longer than ServedWithin while one and the same healthy majority can talk.
func served(e *evidence) error {
	if w := e.longestWait; length(w.healthy) > ServedWithin {
		return fmt.Errorf("%s waited %v for %s, and for %v of that, from %d to %d, members %v were healthy and could talk",
			w.Client, length(w.Span), w.For, length(w.healthy), w.healthy.From, w.healthy.To, w.group)
	}
	return nil
}

// group is some members that are a majority, with the times in which they could have served any client by themselves.
type group struct {
	members []client.MemberID
	healthy spans
}

// healthyWait is a wait, with the longest part of it through which one group was healthy.
type healthyWait struct {
	workload.Waited
	healthy history.Span
	group   []client.MemberID
}

// judgeWaits leaves its results zero for a run that has not recorded its members' health.
func (e *evidence) judgeWaits() {
	impairments := history.Of[history.Impaired](e.History)
	for _, watched := range history.Of[history.Watched](e.History) {
		groups := healthyGroups(watched, history.Of[history.Ran](e.History), impairments)
		for _, w := range e.waits() {
			awake := spans{w.Span}.without(spansOf(impairments, func(i history.Impaired) bool {
				return (i.Suspended && !w.Read) || (i.Crowd != "" && i.Crowd == w.Crowd)
			}))
			for _, g := range groups {
				for _, part := range awake.within(g.healthy) {
					if length(part) > length(e.longestWait.healthy) {
						e.longestWait = healthyWait{Waited: w, healthy: part, group: g.members}
					}
				}
			}
		}
		suspended := spansOf(impairments, func(i history.Impaired) bool { return i.Suspended })
		e.coverage = coverageOf(watched.Span, groups, suspended, history.Of[history.Settled](e.History))
		e.coverage.LongestWait = length(e.longestWait.healthy)
	}
}

// waits has a subscriber's begin no sooner than the first replica has published its event.
func (e *evidence) waits() (waits []workload.Waited) {
	type event struct {
		stream string
		number uint64
	}
	published := map[event]int64{}
	for _, a := range e.applied {
		for _, p := range a.Call.Events {
			key := event{p.Stream, p.Payload.Number}
			published[key] = min(cmp.Or(published[key], a.At), a.At)
		}
	}
	for _, w := range history.Of[workload.Waited](e.History) {
		if w.Stream != "" {
			w.From = max(w.From, cmp.Or(published[event{w.Stream, w.Event}], w.To))
			w.For = fmt.Sprintf("event %d of %s", w.Event, w.Stream)
		}
		if w.From < w.To {
			waits = append(waits, w)
		}
	}
	return waits
}

// healthyGroups has every majority of the members. A group is healthy while all of it runs and is fit, and the links
// within it and to the clients work. Unless it is larger than a bare majority, none of it may be in doubt.
func healthyGroups(watched history.Watched, runs []history.Ran, impairments []history.Impaired) (groups []group) {
	majority := len(watched.Members)/2 + 1
	for _, members := range subsets(watched.Members) {
		if len(members) < majority {
			continue
		}
		has := func(id client.MemberID) bool { return slices.Contains(members, id) }
		needs := func(link [2]client.MemberID) bool {
			return (link[0] == 0 || has(link[0])) && (link[1] == 0 || has(link[1]))
		}
		healthy := spans{watched.Span}.without(spansOf(impairments, func(i history.Impaired) bool {
			return slices.ContainsFunc(i.Unfit, has) || slices.ContainsFunc(i.Links, needs) ||
				(len(members) == majority && slices.ContainsFunc(i.InDoubt, has))
		}))
		for _, id := range members {
			var running spans
			for _, run := range runs {
				if run.Member == id {
					running = append(running, run.Span)
				}
			}
			healthy = healthy.within(running)
		}
		groups = append(groups, group{members, healthy})
	}
	return groups
}

func subsets(members []client.MemberID) [][]client.MemberID {
	all := [][]client.MemberID{nil}
	for _, id := range members {
		for _, subset := range all {
			all = append(all, append(slices.Clone(subset), id))
		}
	}
	return all
}

func spansOf(impairments []history.Impaired, matters func(history.Impaired) bool) (found spans) {
	for _, i := range impairments {
		if matters(i) {
			found = append(found, i.Span)
		}
	}
	return found
}

// coverageOf is for a session whose client is never frozen.
func coverageOf(watched history.Span, groups []group, suspended spans, settled []history.Settled) Coverage {
	var healthy, checked spans
	for _, g := range groups {
		for _, part := range g.healthy.without(suspended) {
			healthy = append(healthy, part)
			until := part.To - int64(ServedWithin)
			for _, pause := range settled {
				if pause.To <= part.To {
					until = max(until, pause.From)
				}
			}
			if part.To == watched.To {
				until = part.To
			}
			if until > part.From {
				checked = append(checked, history.Span{From: part.From, To: until})
			}
		}
	}
	all := spans{watched}
	return Coverage{Watched: length(watched), Healthy: all.within(healthy).total(), Checked: all.within(checked).total()}
}
