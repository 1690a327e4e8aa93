// Package cluster configures, starts and stops a Lockstep node.
//
//	node, err := cluster.Start(ctx, cluster.Config{Dir: "data"}, newService)
//
// That is a durable cluster of one, on loopback. For three nodes, [Init] writes and formats a local
// cluster, and [Format] prepares one node on its own machine. docs/configuration.md lists the settings.
//
// The types that other packages share are aliases. Their fields are documented in package lockstep, at the
// module's root, and in package cluster/auth.
package cluster
