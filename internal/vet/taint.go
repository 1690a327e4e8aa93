package vet

import (
	"maps"
	"slices"
	"strings"
)

// A taint maps each node that stems from a seed to how it does.
type taint map[string]descent

// A descent names the seed, and the last call in the user's code that passed it on.
type descent struct {
	seed string
	arrival
}

func (t taint) any(nodes []string) (descent, bool) {
	for _, node := range nodes {
		if d, ok := t[node]; ok {
			return d, true
		}
	}
	return descent{}, false
}

func (t taint) has(nodes []string) bool {
	_, ok := t.any(nodes)
	return ok
}

// A graph maps a node to those that stem from it, within one walk and for one aspect.
type graph map[string][]arc

type arc struct {
	to string
	by arrival
}

func (w *walk) graph(a aspect) graph {
	g := graph{}
	link := func(from []string, to string, by arrival) {
		for _, node := range from {
			g[node] = append(g[node], arc{to, by})
		}
	}
	for _, f := range w.order {
		for _, flow := range f.Flows {
			link(flow.From[a], flow.To, arrival{})
		}
		for _, c := range f.Calls {
			var by arrival
			if !f.Library {
				by = arrival{f, c}
			}
			for _, t := range w.targets[c] {
				callee := w.function(t.id)
				if callee == nil {
					continue
				}
				for i, arg := range c.Args {
					link(arg[a], parameterNode(t.id, i+t.shift), by)
				}
				for i := range callee.Returns {
					link(returned(callee, c, t, i, a), resultNode(c.Node, i), arrival{})
				}
			}
		}
	}
	return g
}

func (g graph) spread(seeds ...string) taint {
	t := taint{}
	for _, seed := range seeds {
		t[seed] = descent{seed: seed}
	}
	for queue := slices.Clone(seeds); len(queue) > 0; queue = queue[1:] {
		for _, next := range g[queue[0]] {
			if _, ok := t[next.to]; !ok {
				d := t[queue[0]]
				if next.by.call != nil {
					d.arrival = next.by
				}
				t[next.to], queue = d, append(queue, next.to)
			}
		}
	}
	return t
}

// taints reports what hangs on where a value came from.
func (w *walk) taints(hook string) (findings []Finding) {
	root, pointers := w.order[0].ID, w.graph(memory)
	state, variables := pointers.spread(parameterNode(root, 0)), pointers.spread(w.variables(pointers)...)
	products := w.graph(product).spread(productNode)
	shared := w.graph(borrowed)
	findings = w.zones(shared, state)
	if hook != "OnTerminate" {
		findings = append(findings, w.texts(hook)...)
	}
	var message taint
	if seed, ok := map[string]string{
		"OnSessionMessage": parameterNode(root, 2),
		"OnSelfMessage":    parameterNode(root, 1),
		"OnQuery":          fieldNode + servicePath + "|Query.Request",
	}[hook]; ok {
		message = shared.spread(seed)
	}
	reads := hook == "OnQuery" || hook == "OnTakeSnapshot" || hook == "OnConfigCheck"

	for _, f := range w.order {
		report := func(k kind, what string, at site, d descent) {
			if !at.Ignored {
				findings = append(findings, w.taintFinding(k, what, f, at, d))
			}
		}
		for _, s := range f.Sums {
			if d, ok := products.any(s.Operands); ok {
				report(fused, "this sum", s.At, d)
			}
		}
		for _, write := range f.Writes {
			ofState := state.has(write.Place)
			global, ofVariable := variables.any(write.Place)
			if d, ok := message.any(write.Value); ok && (ofState || ofVariable) {
				report(kept, write.What+" keeps", write.At, d)
			}
			if d, ok := message.any(write.Bytes); ok {
				report(kept, write.What+" changes", write.At, d)
			}
			// A library's own variables are mostly caches and pools. A counter is the one that shows in its results.
			if ofVariable && (!f.Library || global.call != nil || write.Counter && slices.Contains(write.Place, global.seed)) {
				report(variable, write.What+" ("+display(strings.TrimPrefix(global.seed, variableNode))+")", write.At, global)
			}
			if reads && ofState && !f.Library && !write.Scratch {
				report(readOnly, write.What, write.At, descent{})
			}
		}
		// A library's reads often pass through code that can write, so its methods are judged by name.
		for _, c := range f.Calls {
			if callee := w.function(c.Callee); reads && !f.Library && callee != nil && callee.Library && callee.Pointer {
				if state.has(c.Args[0][memory]) && (callee.Setter || mutatingNames.MatchString(lastName(c.Callee))) {
					report(readOnly, display(c.Callee), c.At, descent{})
				}
			}
		}
	}
	return findings
}

// zones reports each local time that is printed, taken apart or kept in the service.
func (w *walk) zones(shared graph, state taint) (findings []Finding) {
	for node, arcs := range shared {
		// A timer's deadline comes back in UTC.
		shared[node] = slices.DeleteFunc(arcs, func(a arc) bool { return a.to == fieldNode+servicePath+"|Timer.Deadline" })
	}
	for _, f := range w.order {
		for _, c := range f.Calls {
			if localTimes.MatchString(c.Callee) && !c.At.Ignored && w.zoneShows(shared.spread(resultNode(c.Node, 0)), state) {
				findings = append(findings, w.taintFinding(zone, "the result of "+display(c.Callee), f, c.At, descent{}))
			}
		}
	}
	return findings
}

func (w *walk) zoneShows(local, state taint) bool {
	for _, f := range w.order {
		for _, write := range f.Writes {
			if local.has(write.Value) && state.has(write.Place) {
				return true
			}
		}
		for _, c := range f.Calls {
			if c.Callee != "" && slices.ContainsFunc(c.Args, func(arg origins) bool { return local.has(arg[borrowed]) }) &&
				w.function(c.Callee) == nil && !zoneFree.MatchString(c.Callee) {
				return true
			}
		}
	}
	return false
}

// variables lists the package variables that the walk uses, but for those of the standard library.
func (w *walk) variables(g graph) []string {
	nodes := slices.Collect(maps.Keys(g))
	for _, f := range w.order {
		for _, write := range f.Writes {
			nodes = append(nodes, write.Place...)
		}
	}
	slices.Sort(nodes)
	return slices.DeleteFunc(slices.Compact(nodes), func(node string) bool {
		id, ok := strings.CutPrefix(node, variableNode)
		path, _ := splitID(id)
		return !ok || w.summary(path) == nil || id == isolationCounter
	})
}

// taintFinding places what happens in a library at the user's call that handed the value over, or else that led there.
func (w *walk) taintFinding(k kind, what string, f *function, at site, d descent) Finding {
	if !f.Library {
		return newFinding(k, what, at, w.chain(f, at))
	}
	what = "in " + display(f.ID) + ", " + what
	if d.call != nil {
		return newFinding(k, what, d.call.At, append(w.chain(d.caller, d.call.At), step{f.ID, at}))
	}
	chain := w.chain(f, at)
	for _, s := range chain {
		if !w.function(s.function).Library {
			at = s.at
		}
	}
	return newFinding(k, what, at, chain)
}
