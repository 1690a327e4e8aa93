package client

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func TestEventsCountAsTrimmedOnlyIfNoMemberThatAnswersMayHaveThem(t *testing.T) {
	says := func(outcome schema.Outcome, after uint64) error {
		return &notServed{Place: wire.Place{Outcome: outcome, After: after}, incarnation: 7}
	}
	trimmedTo := func(number uint64) error { return &TrimmedError{Oldest: Cursor{Incarnation: 7, Number: number}} }
	for name, c := range map[string]struct{ other, want error }{
		"has trimmed less": {says(schema.OutcomeTrimmed, 4), trimmedTo(4)},
		"lacks them":       {says(schema.OutcomeLacking, 20), trimmedTo(9)},
		"is down":          {io.EOF, trimmedTo(9)},
		"is behind":        {says(schema.OutcomeBehind, 0), nil},
		"is busy":          {&dial.Refusal{Refused: wire.Refused{Code: schema.RefusalBusy}}, nil},
	} {
		assert.Equal(t, c.want, judgeReplicas([]dial.Failure{{Err: says(schema.OutcomeTrimmed, 9)}, {Err: c.other}}), "the other member %s", name)
	}
}

func TestTheLargestEventArrivesInOneFrameWithThoseBeforeIt(t *testing.T) {
	// A replica adds chunks to a frame until it is full, and events to a chunk likewise.
	var b stream.Builder
	const nearlyFull = stream.ChunkBytes - 100
	b.Add(1, lockstep.CallPosition{Entry: 1}, 1, make([]byte, nearlyFull))
	chunks := append([]byte(nil), b.Finish(nil, "s")[0].Chunk...)
	b.Add(2, lockstep.CallPosition{Entry: 2}, 1, make([]byte, nearlyFull))
	b.Add(3, lockstep.CallPosition{Entry: 2}, 1, make([]byte, wire.MaxMessageBytes))
	chunks = append(chunks, b.Finish(nil, "s")[0].Chunk...)
	frame := new(wire.Encoder).Events(chunks) // before the client starts to time the node

	n := newNode(t)
	subscribed := inBackground(func() (*Subscription, error) {
		return Subscribe(t.Context(), Config{Addresses: []string{n.address()}, ReconnectTimeout: 1}, "s", Cursor{})
	})
	p := n.answer()
	p.await(schema.BodyAdmin)
	p.say(p.Refused(wire.Refused{Code: schema.RefusalForbidden})) // a node that will not locate may still serve
	p = n.answer()
	p.await(schema.BodyRead)
	p.say(p.Reading(wire.Reading{Cluster: ids.Cluster{Name: "c", Incarnation: 7}}))
	p.await(schema.BodySubscribe)
	p.say(frame)
	s, err := subscribed()
	require.NoError(t, err)
	defer s.Close()
	events, err := s.ReceiveBatch(t.Context(), make([]Event, 3))
	require.NoError(t, err)
	require.Len(t, events, 3)
	assert.Equal(t, wire.MaxMessageBytes, len(events[2].Payload)) //nolint:testifylint // Len would print it
}
