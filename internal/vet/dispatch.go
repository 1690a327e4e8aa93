package vet

import (
	"slices"
	"strconv"
	"strings"
)

// A target is a function that a call may run. Its first parameter takes the call's first argument, unless the target
// is a method value, whose receiver is not among them.
type target struct {
	id    string
	shift int
}

// A search finds the functions and dynamic types that may come to a node.
//
// It starts out narrow, and so heeds only what the walk has reached: a helper that main calls with a file, and a hook
// with the snapshot's writer, does no I/O for the hook. It goes wide, to heed all code, behind a field or a package
// variable, as that may have been set before the hook ran.
type search struct {
	*walk
	seen  map[searched]bool
	found []string
}

type searched struct {
	node string
	wide bool
}

func (w *walk) values(nodes []string, wide bool, seen map[searched]bool) []string {
	s := search{walk: w, seen: seen}
	s.visit(nodes, wide)
	slices.Sort(s.found)
	return slices.Compact(s.found)
}

func (s *search) visit(nodes []string, wide bool) {
	for _, node := range nodes {
		if s.seen[searched{node, wide}] {
			continue
		}
		s.seen[searched{node, wide}] = true
		prefix, name, _ := strings.Cut(node, ":")
		switch prefix + ":" {
		case functionNode, methodNode, typeNode, unsortedNode + ":", sortedNode + ":":
			s.found = append(s.found, node)
		case variableNode:
			path, _ := splitID(name)
			if s.summary(path) == nil {
				s.found = append(s.found, node)
			}
			s.follow(node, true)
		case fieldNode:
			s.follow(node, wide || s.outlivesHook(node))
		default:
			if at := strings.LastIndexByte(node, '='); at >= 0 {
				index, _ := strconv.Atoi(node[at+1:])
				s.result(s.calls[node[:at]], index, wide)
			} else {
				// A closure that was made elsewhere sees the parameters of a function that the walk has not reached.
				owner, _, _ := strings.Cut(node, "#")
				s.follow(node, wide || s.reached[owner] == nil || strings.Contains(node, "#t") && s.setEarlier(node))
			}
		}
	}
}

// outlivesHook is false for a field of a struct that the hook builds, and that the service has no place for.
func (s *search) outlivesHook(field string) bool {
	return s.service.Holds[field[len(fieldNode):strings.LastIndexByte(field, '.')]] ||
		!slices.ContainsFunc(s.into[field], func(e edge) bool { return e.fresh && s.reached[e.in] != nil })
}

func (s *search) setEarlier(node string) bool {
	return !slices.ContainsFunc(s.into[node], func(e edge) bool { return s.reached[e.in] != nil })
}

func (s *search) follow(node string, wide bool) {
	for _, e := range s.into[node] {
		if wide || s.reached[e.in] != nil {
			s.visit(e.from, wide)
		}
	}
	s.visit(s.passed[node], wide)
}

func (s *search) result(c *call, index int, wide bool) {
	if c == nil {
		return
	}
	targets := s.targets[c]
	if c.Callee != "" {
		targets = []target{{id: c.Callee}}
	} else if wide && !s.seen[searched{c.Node, true}] {
		s.seen[searched{c.Node, true}] = true
		targets = append(s.targetsAmong(c, s.values(c.Via, true, s.callsSeen())), targets...)
	}
	for _, t := range targets {
		if f := s.function(t.id); f != nil && index < len(f.Returns) {
			s.visit(returned(f, c, t, index, dispatch), wide)
		}
	}
}

// callsSeen starts a nested search, which must not enter the calls that this one is resolving.
func (s *search) callsSeen() map[searched]bool {
	seen := map[searched]bool{}
	for entry := range s.seen {
		if s.calls[entry.node] != nil {
			seen[entry] = true
		}
	}
	return seen
}

// returned gives the origins of a call's result. Where f returns a parameter, that is this call's argument alone.
func returned(f *function, c *call, t target, index int, a aspect) (nodes []string) {
	for _, node := range f.Returns[index][a] {
		if isOwnParameter(node, f.ID) {
			n, _ := strconv.Atoi(node[len(f.ID)+len("#p"):])
			n -= t.shift
			if n >= 0 && n < len(c.Args) {
				nodes = append(nodes, c.Args[n][a]...)
				continue
			}
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// targetsAmong picks what a dynamic call would run, given the values that it may be made on.
func (w *walk) targetsAmong(c *call, values []string) (targets []target) {
	for _, value := range values {
		prefix, name, _ := strings.Cut(value, ":")
		prefix += ":"
		switch {
		case prefix == functionNode && c.Method == "":
			targets = append(targets, target{name, 0})
		case prefix == methodNode && c.Method == "":
			targets = append(targets, target{name, 1})
		case prefix == variableNode && c.Method != "": // such as crypto/rand.Reader
			targets = append(targets, target{name, 0})
		case w.types[value].Methods[c.Method] != "":
			targets = append(targets, target{w.types[value].Methods[c.Method], 0})
		}
	}
	return targets
}
