package service

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func closeSessions(request lockstep.CloseRequest) batch.Batch {
	return batch.Batch{Action: batch.ClusterActionRequest{Action: schema.ActionCloseSessions, Close: &batch.SessionClose{CloseRequest: request}}}
}

// dial opens a session, or takes one over, and reports whether there is one more.
func (r *rig) dial(principal, name, address string) bool {
	before := r.agent.replica.lastSession
	b := connect(fmt.Sprint("token", len(r.log.entries)), 0, 1)
	b.Connects[0].Principal, b.Connects[0].Name, b.Connects[0].Address = principal, name, address
	r.apply(b)
	r.events()
	return r.agent.replica.lastSession > before
}

func (r *rig) fill(principal, address string) (opened int) {
	for r.dial(principal, "", address) {
		opened++
	}
	return opened
}

func rigWithPlaces(t *testing.T, free int64) *rig {
	r := startedRig(t, script{})
	r.limits.MaxSessions = free + 1
	r.elect(2)
	r.calls()
	return r
}

func TestNoPrincipalTakesTheLastPlaces(t *testing.T) {
	r := rigWithPlaces(t, 100)
	assert.Equal(t, []int{90, 9, 1, 0}, []int{r.fill("a", "h:1"), r.fill("b", "h:1"), r.fill("c", "h:1"), r.fill("d", "h:1")})
	assert.Equal(t, 100, rigWithPlaces(t, 100).fill("", "h:1"), "without authentication there are no others")
}

func TestAnOldLogReplaysAsItRan(t *testing.T) {
	r := rigWithPlaces(t, 20)
	r.dial("a", "gateway", "")
	assert.Equal(t, 19, r.fill("a", ""))
	r.calls()
	r.dial("a", "gateway", "")
	assert.Empty(t, r.calls())
}

func TestATakeoverIsHeardBeforeItsResume(t *testing.T) {
	r := rigWithPlaces(t, 5)
	r.dial("a", "gateway", "h:1")
	r.dial("a", "gateway", "h:2")
	r.apply(batch.Batch{Ends: []batch.End{{Session: 2, Ending: schema.EndingDisconnected, Epoch: 2}}})
	r.dial("a", "gateway", "h:3")
	assert.Equal(t, []string{
		"open 2", "takeover 2 {From:h:1 To:h:2 WasConnected:true}", "disconnect 2", "takeover 2 {From:h:2 To:h:3 WasConnected:false}", "resume 2",
	}, r.calls())
}

func TestAnOperatorsCloseFreesThePlaceAndKeepsTheSessionUnlessItDiscards(t *testing.T) {
	r := rigWithPlaces(t, 10)
	r.dial("b", "gateway", "h:1")
	r.dial("a", "gateway", "h:1")
	held := 1 + r.fill("a", "h:1")
	sessions := &r.agent.replica.sessions
	r.calls()

	r.apply(closeSessions(lockstep.CloseRequest{Name: "gateway"}))
	assert.Empty(t, r.calls(), "two principals have that name")

	r.apply(closeSessions(lockstep.CloseRequest{Principal: "a", Reason: "enough"}))
	assert.Len(t, r.calls(), held)
	assert.Equal(t, CloseReason{Cause: ClosedByOperator, Text: "enough"}, r.outbox(3).Released().Close)
	assert.Equal(t, held, r.fill("a", "h:1"))

	r.apply(closeSessions(lockstep.CloseRequest{Principal: "a", Discard: true}))
	assert.Len(t, sessions.ordered, 2)
	assert.Equal(t, map[string]int64{"": 1, "b": 1}, sessions.placesOf)
}

func TestAQuotaThatTheFirstReleaseRefusedStaysRefused(t *testing.T) {
	r := startedRig(t, script{})
	r.limits = batch.WithDefaults(Limits{})
	r.elect(2)
	for i, version1 := range []bool{true, false} {
		r.agent.replica.applying = true
		decided := r.agent.replica.configure(&batch.ConfigChange{ID: [16]byte{byte(i)}, Name: "lockstep.principal_sessions", Text: "1"}, version1)
		assert.Equal(t, version1, decided.Outcome.Verdict == liveconfig.Refused)
	}
}
