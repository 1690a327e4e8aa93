// Package consensus is the shell of the message path: the sockets and goroutines around a core.Core.
//
// A message goes through ingress.go, the core's sequencer and package engine. Its replies are released in confirmer.go,
// and leave through egress.go.
//
// Each connection has a reader and a writer goroutine. One more goroutine, in loop.go, brings the core what comes from
// Raft, the agent and the clock. There is one lock around the core, and whichever goroutine has an input takes it and
// carries out the output. It is taken once a frame or an entry, never once a message. Nothing blocks under it, not
// even a log line.
//
// All else that a node does is in other packages, each of which is given one part of the core as a core.Guarded.
package consensus
