// Package ids gives each kind of number in Lockstep a type of its own, so that two cannot be swapped.
package ids

// Position is the index of an entry in the replicated log. The first entry is 1; 0 is "before all".
type Position uint64

// Call names one call of a hook, in all of the cluster's history.
type Call struct {
	Entry Position
	// Index counts the hooks that the entry has called, from 1.
	Index uint32
}

// Term is a Raft term. At most one member leads in each.
type Term uint64

// Session names a client session. Ids start at 1 and are never given out twice.
type Session uint64

// Member names a node within its cluster. Ids start at 1; 0 is "none".
type Member uint64

// Incarnation tells apart histories that were started under one cluster name.
type Incarnation uint64

// Cluster names one history of one cluster. It is in every handshake and every image.
type Cluster struct {
	Name        string
	Incarnation Incarnation
}

// Directory names one formatting of one member's data directory. It is random, and 0 is "none".
type Directory uint64
