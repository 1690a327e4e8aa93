// Package removal shows that the torture run can fail. It builds the bench with the tag of package safeguard, simulates
// seeds without each safeguard in turn, and demands that a check notices.
package removal

import "github.com/lockstep-rsm/lockstep/internal/safeguard"

// removal is one safeguard, and how to expose its absence.
type removal struct {
	safeguard safeguard.Safeguard
	// faults are those that the safeguard is there for.
	faults []string
	// checks are those that name the harm. Any other violation, such as a crash, does not count.
	checks []string
}

var removals = []removal{
	// A kill leaves the page cache, so it takes a power cut to tell.
	{safeguard.Fsync, []string{"power-cut"}, []string{"promises"}},
	// The duplicate check drops the messages in a stale or repeated batch, so what shows is a term that begins twice.
	{safeguard.Fence, []string{"slow-election"}, []string{"terms"}},
	{safeguard.CommitBound, []string{"partition", "one-way"}, []string{"agreement", "acknowledged", "linearizable"}},
	{safeguard.DuplicateCheck, []string{"stragglers"}, []string{"messages"}},
	// Each member then releases its own output, as with ignore_divergence.
	{safeguard.Confirmation, []string{"wrong-replica"}, []string{"replies", "streams", "linearizable", "sessions"}},
	// A member whose disk is harmed then votes like any other.
	{safeguard.Doubt, []string{"harmed-disk"}, []string{"acknowledged", "agreement", "linearizable", "replies"}},
}
