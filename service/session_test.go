package service

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func (r *rig) answer(b batch.Batch) (SessionID, schema.Refusal) {
	r.apply(b)
	events := r.events()
	require.Len(r.t, events, 1)
	answer := events[0].(control.SessionConnected)
	if answer.Session.Outbox == nil {
		return 0, answer.Refusal
	}
	return answer.Session.Outbox.Session, answer.Refusal
}

func TestOnlyASessionsNextMessageIsApplied(t *testing.T) {
	r := startedRig(t, script{})
	r.apply(messages(1, 1, "a", "b"))
	r.apply(messages(1, 2, "b again", "c"))
	r.apply(messages(1, 5, "after a gap"))
	r.apply(messages(2, 1, "of no session"))
	r.apply(messages(1, 4, "d"))
	assert.Equal(t, []string{"1: a", "1: b", "1: c", "1: d"}, r.calls())
}

func TestConnects(t *testing.T) {
	r := startedRig(t, script{})
	for _, step := range []struct {
		what    string
		connect batch.Batch
		session SessionID
		refusal schema.Refusal
	}{
		{"a repeated open finds its session", connect("a", 0, 2), 1, schema.RefusalNone},
		{"a resume", connect("a", 1, 5), 1, schema.RefusalNone},
		{"a resume that was overtaken", connect("a", 1, 4), 0, schema.RefusalStaleConnection},
		{"a resume with the wrong token", connect("b", 1, 9), 0, schema.RefusalUnknownSession},
		{"a resume of no session", connect("a", 2, 9), 0, schema.RefusalUnknownSession},
		{"a second session", connect("b", 0, 1), 2, schema.RefusalNone},
		{"a third", connect("c", 0, 1), 3, schema.RefusalNone},
		{"a fourth", connect("d", 0, 1), 4, schema.RefusalNone},
		{"one too many", connect("e", 0, 1), 0, schema.RefusalTooManySessions},
		{"a resume at the limit", connect("d", 4, 2), 4, schema.RefusalNone},
	} {
		session, refusal := r.answer(step.connect)
		assert.Equal(t, step.session, session, step.what)
		assert.Equal(t, step.refusal, refusal, step.what)
	}
	r.apply(messages(1, 1, "from a connection that no longer owns the session"))
	assert.Equal(t, []string{"open 2", "open 3", "open 4"}, r.calls())
}

func TestRepliesAreNumberedNameTheirCauseAndGoWhenAcked(t *testing.T) {
	r := startedRig(t, script{onMessage: func(s *script, _ *ClientSession, msg string) {
		for c := range s.Sessions() {
			c.Offer([]byte(msg))
		}
	}})
	r.apply(connect("b", 0, 1))
	r.apply(messages(1, 1, "x"))
	r.apply(messages(2, 1, "y", "z"))
	assert.Equal(t, []string{"1<-1 x", "2<-0 y", "3<-0 z"}, r.published(1))
	assert.Equal(t, []string{"1<-0 x", "2<-1 y", "3<-2 z"}, r.published(2))

	r.apply(ack(1, 2))
	assert.Equal(t, []string{"3<-0 z"}, r.published(1))

	r.apply(ack(1, 99))
	r.apply(messages(1, 2, "an ack from the future does not eat this"))
	assert.Len(t, r.published(1), 1)
}

func TestCloseTakesEffectAfterTheHookAndIsTheLastItem(t *testing.T) {
	var kept *ClientSession
	r := startedRig(t, script{
		onMessage: func(s *script, c *ClientSession, msg string) {
			if msg == "late" {
				s.note("offer to the closed: %v", kept.Offer(nil))
				return
			}
			kept = c
			c.Close(7, "bye")
			c.Close(8, "ignored")
			c.Offer([]byte("after Close"))
		},
		onClose: func(s *script, c *ClientSession) {
			s.note("listed: %v", slices.Collect(s.Sessions()) != nil || s.Session(1) != nil)
			c.Offer([]byte("farewell"))
		},
	})
	r.apply(messages(1, 1, "quit", "never applied"))
	assert.Equal(t, []string{"1: quit", `close 1: closed by the service with code 7, "bye"`, "listed: false"}, r.calls())
	assert.Equal(t, []string{"1<-1 after Close", "2<-0 farewell"}, r.published(1))
	view := r.outbox(1).Lock()
	r.outbox(1).Unlock()
	assert.Equal(t, CloseReason{Cause: ClosedByService, Code: 7, Text: "bye"}, view.Close)
	assert.EqualValues(t, 1, view.Applied)

	session, _ := r.answer(connect("a", 1, 2))
	assert.EqualValues(t, 1, session, "a closed session can be resumed")

	r.apply(end(1, schema.EndingReleased))
	assert.Empty(t, r.events(), "that came from the connection before")
	r.apply(batch.Batch{Ends: []batch.End{{Session: 1, Ending: schema.EndingReleased, Epoch: 2}}})
	assert.Equal(t, []control.Event{control.SessionRemoved{Term: 1, Session: 1}}, r.events())
	_, refusal := r.answer(connect("a", 1, 3))
	assert.Equal(t, schema.RefusalUnknownSession, refusal)

	r.apply(connect("b", 0, 1))
	r.apply(messages(2, 1, "late"))
	assert.Equal(t, []string{"open 2", "2: late", "offer to the closed: false"}, r.calls())
}

func TestEachEndingCallsTheCloseHookOnce(t *testing.T) {
	for ending, cause := range map[schema.Ending]CloseCause{
		schema.EndingClient: ClosedByClient, schema.EndingSlowConsumer: SlowConsumer, schema.EndingExpired: Expired,
	} {
		r := startedRig(t, script{})
		r.apply(end(1, ending))
		r.apply(end(1, schema.EndingExpired))
		r.apply(end(1, schema.EndingExpired))
		assert.Equal(t, []string{"close 1: " + cause.String()}, r.calls())
		assert.Empty(t, r.agent.replica.sessions.ordered)
	}
}

func TestADroppedReplyClosesTheSessionAndLeavesNoGap(t *testing.T) {
	for cause, sizes := range map[CloseCause][]int{
		ReplyTooLarge: {100, 101, 1},
		SlowConsumer:  {100, 100, 100, 100, 100, 100, 100, 100, 100, 1},
	} {
		var results []bool
		r := startedRig(t, script{onMessage: func(_ *script, c *ClientSession, _ string) {
			c.Close(1, "this reason must not hide the loss")
			for _, size := range sizes {
				results = append(results, c.Offer([]byte(strings.Repeat("x", size))))
			}
		}})
		r.apply(messages(1, 1, "go"))
		taken := len(sizes) - 2
		assert.Equal(t, append(slices.Repeat([]bool{true}, taken), false, false), results)
		assert.Len(t, r.published(1), taken)
		assert.Equal(t, []string{"1: go", "close 1: " + cause.String()}, r.calls())
	}
}

func TestOnlyTheLeadersAgentReportsSessions(t *testing.T) {
	r := startedRig(t, script{})
	r.elect(2)
	r.apply(connect("b", 0, 1))
	assert.Empty(t, r.events())

	r.elect(1)
	started := r.events()[0].(control.LeadershipStarted)
	assert.EqualValues(t, 3, started.Term)
	assert.Len(t, started.Sessions, 2)
}
