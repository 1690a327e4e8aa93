// Package check judges the history of a torture run. A check is a file that calls add from init.
//
// Only "served" depends on how fast anything was.
package check

import (
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// check returns the first violation that it finds.
type check struct {
	name string
	run  func(*evidence) error
}

var checks []check

func add(name string, run func(*evidence) error) { checks = append(checks, check{name, run}) }

// Verdict is the outcome of a run.
type Verdict struct {
	// Summary says how much happened.
	Summary    string
	Violations []history.Violation
	// Kept is the directory with the evidence of the violations.
	Kept string
	// Simulated is the time that a simulated run has covered.
	Simulated time.Duration
	// Coverage is zero if the run has not recorded its members' health.
	Coverage Coverage
}

// Judge gives the violations that were recorded during the run, and then those that the checks find.
func Judge(h *history.History) Verdict {
	e := gather(h)
	verdict := Verdict{Summary: e.summary(), Coverage: e.coverage, Violations: history.Of[history.Violation](h)}
	for _, c := range checks {
		if err := c.run(e); err != nil {
			verdict.Violations = append(verdict.Violations, history.Violation{Check: c.name, Text: err.Error()})
		}
	}
	return verdict
}

func (e *evidence) summary() string {
	h := e.History
	var terms, timers, messages, events, changes int
	for _, call := range e.calls {
		events += len(call.Events)
		switch call.Hook {
		case workload.OnTerm:
			terms++
		case workload.OnTimer:
			timers++
		case workload.OnMessage:
			messages++
		case workload.OnConfig:
			changes++
		}
	}
	return fmt.Sprintf("%d faults, %d wrong replicas, %d harmed disks, %d messages, %d timers, %d events, %d queries, %d changes, %d sessions, %d terms, %d handovers, %d images, %d installs",
		len(history.Of[history.Fault](h)), len(history.Of[workload.WentWrong](h)), len(history.Of[workload.Harmed](h)),
		messages, timers, events, len(history.Of[workload.Answered](h)), changes, len(e.sessions), terms,
		len(history.Of[client.Handover](h)), len(history.Of[workload.Image](h)), len(history.Of[workload.Replaced](h)))
}

// evidence is a history, sorted for the checks.
type evidence struct {
	*history.History
	applied []workload.Applied
	// calls is the cluster's history as it stands at the end.
	calls    []workload.Call
	sessions map[client.SessionID]*session

	coverage    Coverage
	longestWait healthyWait
}

// session is both sides of one session.
type session struct {
	// The client's side.
	opened    int
	name      string
	sent      []workload.Sent
	confirmed []workload.Confirmed
	received  []workload.Received
	ended     *workload.Ended

	// The service's side, from evidence.calls.
	calls    []workload.Call
	messages []workload.Request
	offered  []workload.Reply
}

func gather(h *history.History) *evidence {
	e := &evidence{History: h, applied: history.Of[workload.Applied](h), sessions: map[client.SessionID]*session{}}
	e.calls = survivors(e.applied)
	e.judgeWaits()
	for _, call := range e.calls {
		if call.Session != 0 {
			s := e.session(call.Session)
			s.calls = append(s.calls, call)
			if call.Hook == workload.OnMessage {
				s.messages = append(s.messages, call.Request)
			}
		}
		for _, offer := range call.Offers {
			s := e.session(offer.Session)
			s.offered = append(s.offered, offer.Reply)
		}
	}
	for _, event := range history.Of[workload.Opened](h) {
		if s := e.session(event.Session); event.Name == "" || event.Name != s.name {
			s.opened, s.name = s.opened+1, event.Name
		}
	}
	for _, event := range history.Of[workload.Sent](h) {
		// A new holder of a named session sends again what had not been applied.
		if s := e.session(event.Session); s.name == "" || event.Request.Number > uint64(len(s.sent)) {
			s.sent = append(s.sent, event)
		}
	}
	for _, event := range history.Of[workload.Confirmed](h) {
		s := e.session(event.Session)
		s.confirmed = append(s.confirmed, event)
	}
	for _, event := range history.Of[workload.Received](h) {
		s := e.session(event.Session)
		s.received = append(s.received, event)
	}
	for _, event := range history.Of[workload.Ended](h) {
		e.session(event.Session).ended = &event
	}
	return e
}

func (e *evidence) session(id client.SessionID) *session {
	if e.sessions[id] == nil {
		e.sessions[id] = new(session)
	}
	return e.sessions[id]
}

// eachSession makes a check of one that looks at a session. It reports the lowest id that fails.
func eachSession(run func(*session) error) func(*evidence) error {
	return func(e *evidence) (first error) {
		var lowest client.SessionID
		for id, s := range e.sessions {
			if err := run(s); err != nil && (first == nil || id < lowest) {
				first, lowest = fmt.Errorf("session %d: %w", id, err), id
			}
		}
		return first
	}
}

// survivors follows the digests from the empty state. Where replicas parted, it takes the way that one
// took last, since that is what the cluster went on with.
func survivors(applied []workload.Applied) (calls []workload.Call) {
	next := map[uint64]*workload.Applied{}
	for i := range applied {
		if a, other := &applied[i], next[applied[i].Call.Before]; other == nil || a.At > other.At {
			next[a.Call.Before] = a
		}
	}
	for a := next[0]; a != nil && len(calls) < len(next); a = next[a.Call.After] {
		calls = append(calls, a.Call)
	}
	return calls
}
