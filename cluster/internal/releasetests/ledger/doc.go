// Package ledger is the service in the tests between releases, and a way to read all that a cluster of it holds.
//
// It is compiled against each release as well as this build, so it may use only the API that they share. The fixtures
// record the service's output and its images: a change to either makes them fail.
package ledger
