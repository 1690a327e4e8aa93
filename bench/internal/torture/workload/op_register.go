package workload

import (
	"fmt"
	"math/rand/v2"
)

// The operations on registers. Each answers with the value that it found, which leaves a search for a
// linearization little to try.
const (
	Read = "read"
	Swap = "swap"
	Add  = "add"
)

const registers = 12

func init() {
	addRegisterOperation(Read, func(old, _ int64) int64 { return old })
	addRegisterOperation(Swap, func(_, value int64) int64 { return value })
	addRegisterOperation(Add, func(old, value int64) int64 { return old + value })
}

func addRegisterOperation(name string, next func(old, value int64) int64) {
	addOperation(operation{
		name: name, weight: 200,
		fill: func(random *rand.Rand, r *Request) { r.Key, r.Value = random.IntN(registers), 1+random.Int64N(1e9) },
		apply: func(s *step, r Request) {
			key := registerKey(r.Key)
			s.answer(Reply{Value: s.values[key]})
			s.values[key] = next(s.values[key], r.Value)
		},
	})
}

func registerKey(key int) string { return fmt.Sprint("register ", key) }
