package workload

import (
	"math/rand/v2"
	"slices"
)

func init() {
	// echo gives none, one or several replies. Now and then it is larger than a segment, or than a batch.
	addOperation(operation{
		name: "echo", weight: 150,
		fill: func(random *rand.Rand, r *Request) {
			r.Value, r.Pad = random.Int64N(4), random.IntN(4<<10)
			if random.IntN(100) == 0 {
				r.Pad = random.IntN(maxPad)
			}
		},
		apply: func(s *step, r Request) {
			for i := range r.Value {
				s.answer(Reply{Value: i, Pad: r.Pad / 8})
			}
		},
	})
	// tell replies to a session that the cluster's random source picks.
	addOperation(operation{name: "tell", weight: 60, apply: func(s *step, r Request) {
		sessions := slices.Collect(s.cluster.Sessions())
		s.offer(sessions[s.cluster.Rand().IntN(len(sessions))], Reply{Op: r.Op, Value: int64(s.session.ID())})
	}})
	// quit has the service end the session, perhaps with more messages behind it.
	addOperation(operation{name: "quit", weight: 2, apply: func(s *step, _ Request) {
		s.answer(Reply{})
		s.session.Close(1, "asked to")
	}})
}
