package measure

import "sync/atomic"

// Counters are written by whichever goroutine does the work, once for an entry or a connection at most.
type Counters struct {
	Agent  Agent
	Fsyncs Histogram
	// Connections are for sessions and for operators' requests, and SessionConnections are the first kind alone.
	// Readers are the connections for queries and subscriptions.
	Connections, SessionConnections, Readers atomic.Int64
}
