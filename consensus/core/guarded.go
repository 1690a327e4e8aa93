package core

import "context"

// Guarded is how other goroutines reach one part of a running core. The functions that they pass are called under
// the core's lock, so they must be quick, must not block, and must not keep the part.
type Guarded[Part any] interface {
	// Do gives the part an input, and has its output carried out.
	Do(func(*Part))
	// Read is cheaper than Do, since it makes no batch and wakes nobody. It is for a look at the part, or for an input
	// that no batch and no Await depends on.
	Read(func(*Part))
	// Await returns nil once a condition holds, or else why the context or the node has ended first.
	Await(context.Context, func(*Part) bool) error
}

// Get returns what a function reads from a part.
func Get[Part, T any](part Guarded[Part], read func(*Part) T) (value T) {
	part.Read(func(p *Part) { value = read(p) })
	return value
}
