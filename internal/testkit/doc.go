// Package testkit is what Lockstep's tests, its torture run and package clustertest share.
//
//   - A [Network] connects members and clients, in memory or over loopback TCP, and can hold, delay, slow and cut their
//     connections, and drop their packets.
//   - A [Disk] is in memory, and can fail any operation and lose its power.
//   - A [Process] is this executable, started again in some role.
//   - [Await], [Log] and [Bounded] are for a test's assertions.
//
// A network in memory and a Disk wait only in ways that testing/synctest counts as blocked, so a whole cluster can run
// on them in simulated time. Nothing that a user deploys imports this package.
package testkit
