// Package harness measures the throughput and latency of a Lockstep service.
//
// A [Workload] is a service and a [Generator] of its messages; a [Case] is one way of loading it. [Run]
// starts throwaway clusters, or loads one that is running, and checks every reply. The report that it
// returns can be written as a table, as JSON, as HTML or as plots.
//
// docs/benchmarking.md describes the method.
package harness
