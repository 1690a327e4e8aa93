// Package members decides who is in a cluster, and whether a member's data directory can be trusted to take part.
// It knows nothing of the Raft library.
//
// The rules are pure: they have no goroutine, clock, lock or I/O, so one thread can drive many members.
//   - [Membership] is who is in Raft.
//   - [Registry] judges the [Handshake] that starts each connection, and so finds a directory that was wiped or put back.
//   - [Found] says whether a member starts in doubt, and [Elections] what it may do while it is.
//   - [History], [CheckHeartbeat] and [CheckEntry] find a member whose log the cluster has given up.
//
// [Members] is their shell in a running node. It stores the [Record], talks to peers, and answers the engine.
// The [Roster] has the members' addresses, which package gossip keeps up to date.
package members
