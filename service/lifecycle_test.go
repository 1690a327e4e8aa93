package service

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func named(b batch.Batch, principal string) batch.Batch {
	b.Connects[0].Principal, b.Connects[0].Name = principal, "gw"
	return b
}

func inEpoch(b batch.Batch, epoch uint64) batch.Batch {
	for i := range b.Runs {
		b.Runs[i].Epoch = epoch
	}
	for i := range b.Ends {
		b.Ends[i].Epoch = epoch
	}
	return b
}

func TestATakeoverVoidsAllThatTheOlderHolderHasOnItsWay(t *testing.T) {
	r := startedRig(t, script{})
	session, _ := r.answer(named(connect("old", 0, 1), "alice"))
	taken, _ := r.answer(named(connect("new", 0, 1), "alice"))
	assert.Equal(t, session, taken)
	r.calls()

	r.apply(messages(session, 1, "late"))
	r.apply(end(session, schema.EndingClient))
	r.apply(inEpoch(messages(session, 1, "fresh"), 2))
	assert.Equal(t, []string{"2: fresh"}, r.calls())
	_, refusal := r.answer(named(connect("old", session, 2), "alice"))
	assert.Equal(t, schema.RefusalSuperseded, refusal)
	r.requireImageLoads()
}

func TestATokenIsOfNoUseToAnotherPrincipal(t *testing.T) {
	r := startedRig(t, script{})
	session, _ := r.answer(named(connect("secret", 0, 1), "alice"))
	for _, id := range []SessionID{0, session} {
		_, refusal := r.answer(named(connect("secret", id, 2), "mallory"))
		assert.Equal(t, schema.RefusalUnknownSession, refusal)
	}
}

func TestNoMessageComesBetweenADisconnectAndItsResume(t *testing.T) {
	r := startedRig(t, script{})
	r.apply(end(1, schema.EndingDisconnected))
	r.apply(end(1, schema.EndingDisconnected))
	r.apply(messages(1, 1, "was queued"))
	assert.False(t, r.service.Session(1).Connected())
	r.requireImageLoads()
	r.apply(connect("a", 1, 2))
	r.apply(end(1, schema.EndingDisconnected)) // judged before the resume was applied
	r.apply(inEpoch(messages(1, 1, "sent again"), 2))
	assert.Equal(t, []string{"disconnect 1", "resume 1", "1: sent again"}, r.calls())
}

func TestRoomShrinksWithRepliesAndComesBackWithAcks(t *testing.T) {
	r := startedRig(t, script{onMessage: echo})
	s := r.service.Session(1)
	r.apply(messages(1, 1, "12345678"))
	assert.EqualValues(t, r.limits.OutboxSoftBytes-20, s.Room())
	r.apply(ack(1, 1))
	assert.EqualValues(t, r.limits.OutboxSoftBytes, s.Room())
	assert.Zero(t, r.agent.replica.outboxBytes)
}
