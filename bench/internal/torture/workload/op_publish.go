package workload

import (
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
				s.publish(r.Pad)
			}
		},
	})
}

func (s *step) publish(pad int) {
	stream := Streams[s.cluster.Rand().IntN(len(Streams))]
	key := fmt.Sprint("events in ", stream)
	s.values[key]++
	payload := Reply{Op: s.call.Hook, Number: uint64(s.values[key]), Value: int64(s.digest >> 32), Pad: pad}
	if err := s.cluster.Publish(stream, payload.encode()); err != nil {
		panic(err)
	}
	s.call.Events = append(s.call.Events, Published{Stream: stream, Payload: payload})
}
