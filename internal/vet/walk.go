package vet

import (
	"slices"
)

// A walk is the call graph from one hook. It does not follow a call that is ignored.
type walk struct {
	*program
	service serviceType
	order   []*function // breadth first, from the hook
	reached map[string]*arrival
	targets map[*call][]target
	passed  map[string][]string // what dynamic calls pass to each parameter
}

// An arrival is the last step of a shortest way to a function. The hook's has no caller.
type arrival struct {
	caller *function
	call   *call
}

func newWalk(p *program, service serviceType, root *function) *walk {
	w := &walk{
		program: p, service: service, order: []*function{root}, reached: map[string]*arrival{root.ID: {}},
		targets: map[*call][]target{}, passed: map[string][]string{},
	}
	// What one call reaches may give an earlier dynamic call more targets.
	for grew := true; grew; {
		grew = false
		for i := 0; i < len(w.order); i++ {
			for _, c := range w.order[i].Calls {
				grew = !c.At.Ignored && w.resolve(w.order[i], c) || grew
			}
		}
	}
	return w
}

func (w *walk) resolve(caller *function, c *call) (grew bool) {
	targets := []target{{id: c.Callee}}
	if c.Callee == "" {
		targets = w.targetsAmong(c, w.values(c.Via, false, map[searched]bool{}))
	}
	for _, t := range targets {
		if slices.Contains(w.targets[c], t) {
			continue
		}
		grew = true
		w.targets[c] = append(w.targets[c], t)
		if c.Callee == "" {
			for i, arg := range c.Args {
				if node := parameterNode(t.id, i+t.shift); i > 0 || c.Method == "" {
					w.passed[node] = append(w.passed[node], arg[dispatch]...)
				}
			}
		}
		if f := w.function(t.id); f != nil && w.reached[t.id] == nil {
			w.reached[t.id] = &arrival{caller, c}
			w.order = append(w.order, f)
		}
	}
	return grew
}

// chain gives the way from the hook to a place in f.
func (w *walk) chain(f *function, at site) []step {
	var steps []step
	for f != nil {
		steps = append(steps, step{f.ID, at})
		a := w.reached[f.ID]
		f = a.caller
		if f != nil {
			at = a.call.At
		}
	}
	slices.Reverse(steps)
	return steps
}

// hazards reports each at its own place if that is in the user's code, and otherwise at every call into the library.
func (w *walk) hazards() (findings []Finding) {
	for i, f := range w.order {
		if f.Library && i > 0 {
			continue
		}
		for _, h := range w.hazardsIn(f) {
			if !h.Returned || i == 0 || w.calledUnsorted(f) {
				findings = append(findings, newFinding(h.Kind, h.What, h.At, w.chain(f, h.At)))
			}
		}
		for _, c := range f.Calls {
			findings = append(findings, w.libraryHazards(f, c)...)
		}
	}
	return findings
}

func (w *walk) calledUnsorted(f *function) bool {
	for c, targets := range w.targets {
		if !c.Sorted && slices.ContainsFunc(targets, func(t target) bool { return t.id == f.ID }) {
			return true
		}
	}
	return false
}

func (w *walk) libraryHazards(from *function, c *call) (findings []Finding) {
	type way struct {
		f      *function
		sorted bool
	}
	var queue []way
	steps := map[way][]step{}
	enter := func(c *call, before []step) {
		for _, t := range w.targets[c] {
			if next := (way{w.function(t.id), c.Sorted}); next.f != nil && next.f.Library && steps[next] == nil {
				steps[next], queue = before, append(queue, next)
			}
		}
	}
	enter(c, w.chain(from, c.At))
	for i := 0; i < len(queue); i++ {
		f, before := queue[i].f, slices.Clip(steps[queue[i]])
		for _, h := range w.hazardsIn(f) {
			if !h.Returned || !queue[i].sorted {
				findings = append(findings, newFinding(h.Kind, h.What+", in "+display(f.ID)+",", c.At, append(before, step{f.ID, h.At})))
			}
		}
		for _, next := range f.Calls {
			enter(next, append(before, step{f.ID, next.At}))
		}
	}
	return findings
}

func (w *walk) hazardsIn(f *function) (hazards []hazard) {
	if path, _ := splitID(f.ID); path == canonicalPath {
		return nil // it ranges over maps only to check them
	}
	for _, h := range f.Hazards {
		impure := func(id string) bool { return w.hasEffects(id, map[string]bool{}) }
		if !h.At.Ignored && !slices.ContainsFunc(h.UnlessSorted, w.sorts) && (len(h.UnlessPure) == 0 || slices.ContainsFunc(h.UnlessPure, impure)) {
			hazards = append(hazards, h)
		}
	}
	for _, u := range f.Uses {
		if path, _ := splitID(u.Variable); !u.At.Ignored && w.summary(path) != nil {
			if h, ok := w.summary(path).Initializers[u.Variable]; ok {
				hazards = append(hazards, hazard{Kind: h.Kind, What: display(u.Variable) + " is set by " + h.What + ", which", At: u.At})
			}
		}
	}
	for _, c := range f.Calls {
		for _, t := range w.targets[c] {
			if path, _ := splitID(t.id); w.summary(path) != nil {
				continue
			}
			k, bad := judge(t.id)
			if !bad {
				k, bad = w.protobufOrder(c, t)
			}
			if bad && (k != mapOrder || !c.Sorted) {
				hazards = append(hazards, hazard{Kind: k, What: display(t.id), At: c.At})
			} else if w.encodesUnstably(c, t.id) {
				hazards = append(hazards, hazard{Kind: encoder, What: display(t.id), At: c.At})
			}
		}
	}
	return hazards
}

func (w *walk) encodesUnstably(c *call, id string) bool {
	values := func(arg int) []string { return w.values(c.Args[arg][dispatch], false, map[searched]bool{}) }
	if len(c.Args) == 0 || !unstableEncoders.MatchString(id) && (!optionalEncoders.MatchString(id) || !slices.Contains(values(0), unsortedNode)) {
		return false
	}
	return w.anyHasMap(values(len(c.Args) - 1))
}

func (w *walk) anyHasMap(values []string) bool {
	return slices.ContainsFunc(values, func(value string) bool { return w.types[value].HasMap })
}

// argument gives the values that a call may pass to a parameter of its target.
func (w *walk) argument(c *call, t target, parameter int) []string {
	nodes := []string{boundReceiverNode(t.id)}
	if n := parameter - t.shift; n >= len(c.Args) {
		return nil // the call is made by a function with no summary
	} else if n >= 0 {
		nodes = c.Args[n][dispatch]
	}
	return w.values(nodes, false, map[searched]bool{})
}
