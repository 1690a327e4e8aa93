// Package lockstep is a framework for deterministic replicated state machines, such as trading engines.
//
// A newcomer starts with the tutorial, in docs/tutorial.md, and then with these packages:
//
//   - [github.com/lockstep-rsm/lockstep/service] has the interfaces that your state machine implements and calls.
//   - [github.com/lockstep-rsm/lockstep/cluster] configures, starts and stops a node that runs it.
//   - [github.com/lockstep-rsm/lockstep/cluster/client] sends it messages, reads its streams, and operates the cluster.
//   - [github.com/lockstep-rsm/lockstep/service/servicetest] and [github.com/lockstep-rsm/lockstep/cluster/clustertest] test them.
//
// This package only defines the plain values that those share. They have aliases for the ones that they use, so
// a program seldom needs to import it: client.SessionID, service.SessionID and [SessionID] are one type.
package lockstep
