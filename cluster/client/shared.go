package client

import "sync"

// Shared lets many sessions, readers and watches behave as one client. Those whose configs hold the same Shared open
// at most 32 connections to one node at a time, so that after a failover their TLS handshakes do not all time out
// together. If their configs also agree in Cluster, Addresses, Lookup, CacheFile and TLS.CAFile, they keep one view
// of the cluster between them, at the cost of one poll.
//
// The zero value is ready to use, from any goroutine. It needs no closing: its work ends with its last user.
type Shared struct {
	openings turnstiles

	mu    sync.Mutex
	books map[bookKey]*book
}
