package workload

import "math/rand/v2"

// remind has the service send itself a message, which sends the next, Value times over.
func init() {
	addOperation(operation{
		name: "remind", weight: 40,
		fill:  func(random *rand.Rand, r *Request) { r.Value = random.Int64N(3) },
		apply: func(s *step, r Request) { s.remind(r.Value) },
	})
}

func (s *step) remind(more int64) {
	s.values["reminders"]++
	message := Request{Op: OnSelf, Number: uint64(s.values["reminders"]), Value: more}
	if err := s.cluster.Offer(message.encode()); err != nil {
		panic(err)
	}
	s.call.ToSelf = append(s.call.ToSelf, message)
}

func (r *replica) OnSelfMessage(msg []byte) {
	message := decodeRequest(msg)
	r.run(Call{Hook: OnSelf, Request: message}, nil, func(s *step) {
		s.publish(s.anyStream(), 0)
		if message.Value > 0 {
			s.remind(message.Value - 1)
		}
	})
}
