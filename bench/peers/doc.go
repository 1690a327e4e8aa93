// Package peers builds and runs the systems that Lockstep is measured beside:
// Aeron Cluster, dragonboat, hashicorp/raft, and a bare loop of write, sync and
// ack as the floor. Each is three nodes that echo messages and one client, on
// loopback.
//
// The peers are separate programs, so nothing of theirs is linked into the
// caller. They are driven by lines on standard input and output:
//
//	< ready                     the node listens, or the client has a leader
//	> run BYTES INFLIGHT RATE WARMUP_NS DURATION_NS
//	< result {"messages":N,"elapsed_ns":N,"latency":[[NS,COUNT],...]}
//
// A program that fails says why on standard error and exits. It also exits
// when its standard input ends, which is how it follows a killed parent.
//
// The environment variable LOCKSTEP_BENCH_AERON holds extra JVM arguments,
// which override Aeron's settings and are shown in [Peer.Settings].
package peers
