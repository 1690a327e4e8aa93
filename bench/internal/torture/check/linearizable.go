package check

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
)

// searchLimit is thousands of times what a register takes.
const searchLimit = 2 * time.Minute

func init() { add("linearizable", linearizable) }

// register is the model. The input is a Request, and the output the value found, or nil if unknown.
var register = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, output any) (bool, any) {
		value, request := state.(int64), input.(workload.Request)
		switch request.Op {
		case workload.Swap:
			value = request.Value
		case workload.Add:
			value += request.Value
		}
		return output == nil || output == state, value
	},
	Hash: func(state any) uint64 { return uint64(state.(int64)) },
}

// linearizable takes times and values from the clients alone. The replicas' records only say whether a
// request that was never answered took effect: to try both for each would take exponential time.
func linearizable(e *evidence) error {
	byKey := map[int][]porcupine.Operation{}
	for _, s := range e.sessions {
		answers := map[uint64]workload.Received{}
		for _, r := range s.received {
			answers[r.Reply.Cause] = r
		}
		for _, sent := range s.sent {
			r := sent.Request
			op := porcupine.Operation{Input: r, Call: sent.At, Return: math.MaxInt64}
			answer, answered := answers[r.Number]
			if answered {
				op.Output, op.Return = answer.Reply.Value, answer.At
			}
			writes := r.Op == workload.Swap || r.Op == workload.Add
			if (writes && (answered || r.Number <= uint64(len(s.messages)))) || (r.Op == workload.Read && answered) {
				byKey[r.Key] = append(byKey[r.Key], op)
			}
		}
	}
	for _, q := range history.Of[workload.Answered](e.History) {
		if !q.Stale {
			byKey[q.Key] = append(byKey[q.Key], porcupine.Operation{Input: workload.Request{Op: workload.Read}, Call: q.Asked, Output: q.Seen.Value, Return: q.At})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		switch porcupine.CheckOperationsTimeout(register, byKey[key], searchLimit) {
		case porcupine.Illegal:
			return fmt.Errorf("the %d operations on register %d fit no order", len(byKey[key]), key)
		case porcupine.Unknown:
			return fmt.Errorf("no order was found for the %d operations on register %d within %v", len(byKey[key]), key, searchLimit)
		}
	}
	return nil
}
