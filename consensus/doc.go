// Package consensus is the consensus module. It takes client sessions on the leader, sequences their
// messages into the replicated log, and sends back what the agent leaves in their outboxes.
//
// A message goes through ingress.go, sequencer.go and package engine; its replies through egress.go.
//
// Each connection has a reader and a writer goroutine. One more goroutine, in loop.go, handles what
// comes from Raft, the agent and the clock. Module.mu guards all that they share. It is taken once a
// frame, never once a message, and nothing that can block is done under it.
package consensus
