// Package load sends messages on a set of sessions, checks every reply, and records every latency.
//
// It shares its cores with the nodes that it measures, so it works in bursts: the clock is read and
// the histogram locked once for a burst, and a message costs no allocation and no channel operation.
package load
