package service

import (
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/control"
)

// maxAnswerStreams bounds the cursors in one answer.
const maxAnswerStreams = 1024

// Query is a client's read-only request.
type Query struct {
	// Principal is who asks, or empty in a cluster without authentication.
	Principal string
	// Admin is whether its credential is an admin's.
	Admin bool
	// Request is borrowed until the hook returns.
	Request []byte
}

// Answer is the service's answer to a query. It is copied when the hook returns.
type Answer struct {
	// Payload is what the client is sent.
	Payload []byte
	// Streams names up to 1,024 streams. The client is given, for each, the cursor after the last event that
	// the answer reflects, from which it can subscribe without a gap or an overlap.
	Streams []string
}

// pollQuery answers one query at most. A query waits until the log has been applied as far as it asks, and
// its answer until the state that it reflects is confirmed.
func (a *ClusteredServiceAgent) pollQuery() int {
	if a.query == nil {
		select {
		case a.query = <-a.config.Link.Queries:
		default:
			return 0
		}
	}
	q, r := a.query, a.replica
	if !a.joined || r.fence.Term == 0 || a.applied() < q.Position {
		return 0
	}
	a.query = nil
	if q.Claim() {
		a.config.Link.Meter.Begin()
		answer := r.answer(q)
		a.config.Link.Meter.EndQuery()
		q.Computed.Store(true)
		a.config.Link.Output.Hold(a.applied(), func() { q.Answered <- answer })
	}
	return 1
}

// answer calls OnQuery, and turns a panic into an error. That is safe because the hook changes nothing. Otherwise a client
// that tried one replica after another would stop them all.
func (r *replica) answer(q *control.Query) (result control.Answer) {
	defer func() {
		if value := recover(); value != nil {
			result = control.Answer{Error: "the service panicked; see the node's log", Panic: fmt.Sprintf("%v\n%s", value, debug.Stack())}
		}
	}()
	r.position.Index = 0
	answer, err := r.service.OnQuery(Query{Principal: q.Principal, Admin: q.Admin, Request: q.Request})
	switch {
	case err != nil:
		return control.Answer{Error: "the service refused the query: " + err.Error()}
	case r.checkSize(answer.Payload) != nil:
		return control.Answer{Error: "the service's answer: " + r.checkSize(answer.Payload).Error()}
	case len(answer.Streams) > maxAnswerStreams || slices.ContainsFunc(answer.Streams, badStreamName):
		return control.Answer{Error: fmt.Sprintf("the service's answer names more than %d streams, or one that cannot exist", maxAnswerStreams)}
	}
	result = control.Answer{Payload: slices.Clone(answer.Payload), Position: r.position.Entry, Time: r.time, Cursors: map[string]uint64{}}
	for _, name := range answer.Streams {
		result.Cursors[name] = r.streams.last(name)
	}
	return result
}
