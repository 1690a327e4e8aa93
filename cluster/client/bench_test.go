package client

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// roundTripper returns a function that takes messages through a session's send, write, read and
// receive, with no socket in between.
func roundTripper(t testing.TB, count int) (*Session, func()) {
	c := &connection{credit: math.MaxInt64, ackBytes: math.MaxInt64}
	s := &Session{connection: c, maxMessageBytes: 64}
	msg, into := make([]byte, 64), make([]Reply, 0, count)
	egress := wire.Egress{Replies: replies(1, slices.Repeat([]reply{{0, string(msg)}}, count)...)}
	var encoder wire.Encoder
	return s, func() {
		for range count {
			if _, err := s.Send(context.Background(), msg); err != nil {
				t.Fatal(err)
			}
		}
		for s.nextFrame(c, &encoder, false) != nil { //nolint:revive // the frames go nowhere
		}
		egress.Replies.First, egress.Applied = s.received+1, s.written
		if err := s.onEgress(c, egress); err != nil {
			t.Fatal(err)
		}
		if got, err := s.ReceiveBatch(context.Background(), into); len(got) != count {
			t.Fatal(len(got), err)
		}
	}
}

func TestTheClientDoesNotAllocateForAMessage(t *testing.T) {
	s, roundTrip := roundTripper(t, 100)
	assert.Zero(t, testing.AllocsPerRun(100, roundTrip))
	assert.EqualValues(t, 101*100, s.received)
}

// One op is one message and its reply.
func BenchmarkClient(b *testing.B) {
	const perRound = 1000
	_, roundTrip := roundTripper(b, perRound)
	b.ReportAllocs()
	for i := 0; i < b.N; i += perRound {
		roundTrip()
	}
}
