package vet

import (
	"go/token"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// Only one replica writes a line. So whether a logger is enabled differs between replicas, and so does whether the
// methods of a logged value are called.
var (
	loggerReaders = oneOf(`log/slog:Logger.(Enabled|Handler)`)
	// outputs are the service's effects on anything but its own memory.
	outputs = oneOf(servicePath + `:(Cluster.(ScheduleTimer|CancelTimer|Publish|Offer|Rand)|ClientSession.(Offer.*|Close.*))`)

	loggedMethods = []string{"LogValue", "String", "Error", "Format", "MarshalText", "MarshalJSON"}
)

// readLogCall records a call of log/slog.
func (r *reader) readLogCall(i ssa.CallInstruction, c *call) {
	for _, arg := range c.Args {
		c.Logged = append(c.Logged, arg[dispatch]...)
	}
	if !loggerReaders.MatchString(c.Callee) {
		return
	}
	h := hazard{Kind: logEnabled, What: "the result of " + display(c.Callee), At: c.At}
	if callees, guards := r.guardedCalls(i.Value()); guards {
		h.UnlessPure = append(callees, c.Callee)
	}
	r.f.Hazards = append(r.f.Hazards, h)
}

// guardedCalls is true of a condition that only decides whether one block runs, which does nothing but make
// values of its own and pass them to the functions that are returned.
func (r *reader) guardedCalls(condition *ssa.Call) (callees []string, guards bool) {
	if condition == nil {
		return nil, false
	}
	uses := slices.DeleteFunc(slices.Clone(*condition.Referrers()), func(i ssa.Instruction) bool {
		_, debug := i.(*ssa.DebugRef)
		return debug
	})
	if len(uses) != 1 {
		return nil, false
	}
	branch, ok := uses[0].(*ssa.If)
	if !ok {
		return nil, false
	}
	body, after := branch.Block().Succs[0], branch.Block().Succs[1]
	if !slices.Equal(body.Succs, []*ssa.BasicBlock{after}) || choosesValue(after, body, branch.Block()) {
		return nil, false
	}
	for _, instruction := range body.Instrs {
		switch i := instruction.(type) {
		case *ssa.Store:
			if local, ok := r.stores.root(i.Addr).(*ssa.Alloc); !ok || local.Block() != body {
				return nil, false
			}
		case *ssa.Call:
			if id := calleeID(&i.Call); id != "|len" {
				callees = append(callees, id)
			}
		case *ssa.MapUpdate, *ssa.Defer, *ssa.Go, *ssa.Send, *ssa.Next:
			return nil, false
		case *ssa.UnOp:
			if i.Op == token.ARROW {
				return nil, false
			}
		}
	}
	return callees, !slices.Contains(callees, "")
}

// choosesValue reports whether a variable of a block depends on which of two others came before it.
func choosesValue(block, a, b *ssa.BasicBlock) bool {
	return slices.ContainsFunc(block.Instrs, func(i ssa.Instruction) bool {
		phi, ok := i.(*ssa.Phi)
		return ok && phi.Edges[slices.Index(block.Preds, a)] != phi.Edges[slices.Index(block.Preds, b)]
	})
}

// loggedValues reports each line that is given a value whose methods have an effect.
func (w *walk) loggedValues() (findings []Finding) {
	for _, f := range w.order {
		for _, c := range f.Calls {
			if c.At.Ignored || f.Library {
				continue
			}
			for _, value := range w.values(c.Logged, false, map[searched]bool{}) {
				for _, name := range loggedMethods {
					if method := w.function(w.types[value].Methods[name]); method != nil && newWalk(w.program, w.service, method).changesService() {
						findings = append(findings, newFinding(logValue, display(method.ID), c.At, w.chain(f, c.At)))
					}
				}
			}
		}
	}
	return findings
}

// changesService reports whether the walk's root has an output, or writes to what its receiver or a package variable
// leads to. As for the hooks that may only read, it leaves out libraries and byte buffers.
func (w *walk) changesService() bool {
	pointers := w.graph(memory)
	shared := pointers.spread(append(w.variables(pointers), parameterNode(w.order[0].ID, 0))...)
	return slices.ContainsFunc(w.order, func(f *function) bool {
		return !f.Library && (slices.ContainsFunc(f.Writes, func(write write) bool { return !write.At.Ignored && !write.Scratch && shared.has(write.Place) }) ||
			slices.ContainsFunc(f.Calls, func(c *call) bool { return !c.At.Ignored && outputs.MatchString(c.Callee) }))
	})
}
