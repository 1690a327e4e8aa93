package workload

import (
	"math/rand/v2"
	"slices"
)

// operation is one kind of message.
type operation struct {
	name string
	// weight is its share of the messages that clients make up.
	weight int
	// fill completes a request. It may be nil.
	fill  func(*rand.Rand, *Request)
	apply func(*step, Request)
}

var operations []operation

func addOperation(o operation) { operations = append(operations, o) }

func operationNamed(name string) (operation, bool) {
	i := slices.IndexFunc(operations, func(o operation) bool { return o.name == name })
	return operations[max(i, 0)], i >= 0
}

func anyRequest(random *rand.Rand) Request {
	total := 0
	var chosen operation
	for _, o := range operations {
		total += o.weight
		if o.weight > 0 && random.IntN(total) < o.weight {
			chosen = o
		}
	}
	request := Request{Op: chosen.name}
	if chosen.fill != nil {
		chosen.fill(random, &request)
	}
	return request
}
