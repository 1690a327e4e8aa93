// Package service is what a Lockstep user implements, and the agent that runs it.
//
// A user needs [ClusteredService], [Base], [Cluster] and [ClientSession]; docs/writing-a-service.md is
// the guide. [ClusteredServiceAgent] and its adapters are wired up by package cluster.
//
// Nothing here touches a socket, a file or the wall clock. All that a hook sees comes from the log.
package service
