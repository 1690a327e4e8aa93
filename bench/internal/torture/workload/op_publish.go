package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
)

// Streams are those that the service publishes to.
var Streams = []string{"trades", "quotes"}

// Published is an event that the service has published. Its payload's Number is its place in the stream.
type Published struct {
	Stream  string
	Payload Reply
}

func init() {
	addOperation(operation{
		name: "publish", weight: 150,
		fill: func(random *rand.Rand, r *Request) { r.Value, r.Pad = 1+random.Int64N(4), random.IntN(1<<10) },
		apply: func(s *step, r Request) {
			for range r.Value {
				s.publish(s.anyStream(), r.Pad)
			}
		},
	})
	addOperation(operation{name: "flood", apply: func(s *step, _ Request) {
		for range 3 {
			s.publish(Streams[0], maxPad)
		}
	}})
}

// Flood has one entry publish so much to one stream that the store writes it as a table of its own.
func (c *Crowd) Flood(ctx context.Context) {
	// Whoever wants the flood watches for its effect, and asks again.
	_ = (&user{Crowd: c, name: "flooder"}).withSession(ctx, func(s *session) error { return s.call(ctx, Request{Op: "flood"}) })
}

func (s *step) anyStream() string { return Streams[s.cluster.Rand().IntN(len(Streams))] }

func (s *step) publish(stream string, pad int) {
	key := fmt.Sprint("events in ", stream)
	s.values[key]++
	payload := Reply{Op: s.call.Hook, Number: uint64(s.values[key]), Value: int64(s.digest >> 32), Pad: pad}
	if err := s.cluster.Publish(stream, payload.encode()); err != nil {
		panic(err)
	}
	s.call.Events = append(s.call.Events, Published{Stream: stream, Payload: payload})
}
