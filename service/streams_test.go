package service

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// publishing takes each word of a message for a stream, and publishes the message to it.
var publishing = script{
	onMessage: func(s *script, _ *ClientSession, msg string) {
		for name := range strings.SplitSeq(msg, " ") {
			if err := s.Publish(name, []byte(msg)); err != nil {
				s.note("%v", err)
			}
		}
	},
	onQuery: func(s *script, q Query) (Answer, error) {
		return Answer{Payload: []byte(s.state), Streams: []string{string(q.Request)}}, nil
	},
}

func TestEventsAreNumberedByStreamAndTheLastOfEachCauseIsMarked(t *testing.T) {
	r := startedRig(t, publishing)
	at := r.apply(messages(1, 1, "a b a", "a"))
	assert.Equal(t, []string{
		fmt.Sprintf("a 1 {%d 1} a b a", at), fmt.Sprintf("a 2 {%d 1} a b a.", at), fmt.Sprintf("a 3 {%d 2} a.", at), fmt.Sprintf("b 1 {%d 1} a b a.", at),
	}, r.streams.events)

	image := r.apply(action(schema.ActionSnapshot))
	assert.Equal(t, 4, r.streams.synced)
	twin := newRig(t, publishing)
	twin.images[image], *twin.log, twin.term, twin.number = r.images[image], *r.log, r.term, r.number
	twin.command(control.JoinLog{Image: image})
	at = twin.apply(messages(1, 3, "b"))
	assert.Equal(t, []string{fmt.Sprintf("b 2 {%d 1} b.", at)}, twin.streams.events)
}

func TestAPublishPastALimitDoesNothing(t *testing.T) {
	r := startedRig(t, publishing)
	r.apply(messages(1, 1, "a b c d", "\n", "", strings.Repeat("a", 101)))
	calls := strings.Join(r.calls(), "|")
	assert.Contains(t, calls, "a b c d|"+ErrTooManyStreams.Error())
	assert.Equal(t, 2, strings.Count(calls, ErrBadStreamName.Error()))
	assert.Contains(t, calls, ErrTooLarge.Error())
	assert.Len(t, r.streams.events, 3)
}

func TestAReplayStoresNothingAgainAndGoesOnFromTheStoredNumbers(t *testing.T) {
	r := newRig(t, publishing)
	r.streams.stored, r.streams.heads = 4, map[string]uint64{"a": 9}
	r.command(control.JoinLog{})
	r.elect(1)
	r.apply(connect("a", 0, 1))
	require.EqualValues(t, 4, r.apply(messages(1, 1, "a b")))
	r.apply(messages(1, 2, "a b"))
	assert.Equal(t, []string{"a 10 {5 1} a b.", "b 1 {5 1} a b."}, r.streams.events)
}

func TestAQueryWaitsForItsPositionAndOneThatWasGivenUpIsSkipped(t *testing.T) {
	r := startedRig(t, publishing)
	ask := func() *control.Query {
		q := &control.Query{Position: r.log.commit + 1, Request: []byte("a"), Answered: make(chan control.Answer, 1)}
		r.link.Queries <- q
		return q
	}
	abandoned, waiting := ask(), ask()
	require.NoError(t, r.work())
	require.True(t, abandoned.Claim())
	require.Empty(t, waiting.Answered)

	at := r.apply(messages(1, 1, "a a"))
	assert.Empty(t, abandoned.Answered)
	assert.Equal(t, control.Answer{Payload: []byte("a a"), Position: at, Time: r.time, Cursors: map[string]uint64{"a": 2}}, <-waiting.Answered)
}

func TestMessagesToItselfComeInTheNextEntryAndAreBounded(t *testing.T) {
	r := startedRig(t, script{
		onMessage: func(s *script, _ *ClientSession, msg string) {
			for s.Offer([]byte(msg)) == nil && len(msg) > 1 {
				s.note("queued")
			}
		},
		onSelf: func(s *script, msg string) {
			if msg == "a" {
				_ = s.Offer([]byte("b"))
			}
		},
	})
	r.apply(messages(1, 1, "a"))
	assert.Equal(t, []string{"1: a"}, r.calls())
	assert.True(t, r.link.Progress().HasTimer, "the leader must know to make another entry")
	r.requireImageLoads()
	r.tick(r.time)
	assert.Equal(t, []string{"self: a"}, r.calls())
	r.tick(r.time)
	assert.Equal(t, []string{"self: b"}, r.calls())
	assert.False(t, r.link.Progress().HasTimer)

	r.apply(messages(1, 2, strings.Repeat("x", 96)))
	assert.Len(t, r.calls(), 1+int(r.limits.OutboxHardBytes)/100)
}

func TestEveryKindOfOutputShowsInTheDigestAndAHarmlessOrderDoesNot(t *testing.T) {
	digestOf := func(act func(*script, *ClientSession)) uint64 {
		r := startedRig(t, script{onInit: func(s *script) { s.schedule(9, 900) }, onMessage: func(s *script, c *ClientSession, _ string) { act(s, c) }})
		r.apply(connect("b", 0, 1))
		r.apply(messages(1, 1, "m"))
		r.requireImageLoads()
		return r.link.Progress().Digest
	}
	seen := map[uint64]string{}
	for name, act := range map[string]func(*script, *ClientSession){
		"nothing":         func(*script, *ClientSession) {},
		"a reply":         func(_ *script, c *ClientSession) { c.Offer([]byte("a")) },
		"another reply":   func(_ *script, c *ClientSession) { c.Offer([]byte("b")) },
		"another session": func(s *script, _ *ClientSession) { s.Session(2).Offer([]byte("a")) },
		"an event":        func(s *script, _ *ClientSession) { _ = s.Publish("s", []byte("a")) },
		"another stream":  func(s *script, _ *ClientSession) { _ = s.Publish("t", []byte("a")) },
		"a timer":         func(s *script, _ *ClientSession) { s.schedule(1, 500) },
		"a later timer":   func(s *script, _ *ClientSession) { s.schedule(1, 501) },
		"a cancel":        func(s *script, _ *ClientSession) { s.CancelTimer(0, 9) },
		"a close":         func(_ *script, c *ClientSession) { c.Close(1, "a") },
		"another close":   func(_ *script, c *ClientSession) { c.Close(1, "b") },
		"to itself":       func(s *script, _ *ClientSession) { _ = s.Offer([]byte("a")) },
		"a draw":          func(s *script, _ *ClientSession) { s.Rand().Uint64() },
	} {
		digest := digestOf(act)
		require.Empty(t, seen[digest], "has the digest of %s", name)
		seen[digest] = name
	}
	broadcast := func(order ...SessionID) uint64 {
		return digestOf(func(s *script, _ *ClientSession) {
			for _, id := range order {
				s.Session(id).Offer([]byte("a"))
			}
		})
	}
	assert.Equal(t, broadcast(1, 2), broadcast(2, 1))
}
