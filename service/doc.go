// Package service is what a Lockstep user implements, and the agent that runs it.
//
// A user needs [ClusteredService], [Base], [Cluster] and [ClientSession]; docs/writing-a-service.md is
// the guide.
//
// [ClusteredServiceAgent], [NewAgent], [AgentConfig], [LogReader], [ImageStore] and [StreamStore] are not for users. They are
// exported so that packages cluster and servicetest can run the agent, which shares unexported state with ClientSession.
//
// Nothing here touches a socket, a file or the wall clock. All that a hook sees comes from the log.
package service
