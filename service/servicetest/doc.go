// Package servicetest runs a service under the real agent, on the caller's goroutine, with no disk,
// network or real time, and fails the test at the first step that shows it not to be deterministic.
//
// Three instances of the service are given the same log:
//
//   - The original is the one whose replies the test sees. It takes a snapshot after every entry.
//   - The twin is replaced after every entry by an instance loaded from that snapshot.
//   - The bystander is never asked for a snapshot or a query.
//
// All three must offer, publish, schedule, cancel and close alike, and the first two must give the same
// answers and snapshots. A borrowed message is overwritten when its hook returns. Only the original's logger
// is enabled, and the twin must start with the original's gauges.
//
// The package has no global state, so parallel tests and fuzz targets can each start their own [Cluster].
// docs/testing.md is the guide.
package servicetest
