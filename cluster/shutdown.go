package cluster

import "context"

// Shutdown is Close for a planned stop, such as on SIGTERM: a leader first hands over, which spares clients
// the wait for an election. It stops the node in any case: at once if the others are down or stopping too, and
// otherwise when some seconds have brought no successor, or when ctx ends. It returns what Close does.
//
// To stop the whole cluster at one position, use client.Shutdown.
func (n *Node) Shutdown(ctx context.Context) error {
	n.run.Load().features.handover.Leave(ctx)
	return n.Close()
}
