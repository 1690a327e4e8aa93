// Package safeguard lets the torture run show that its checks can fail, by taking one safeguard out of the product.
//
// The code of each safeguard asks [Removed]. In a normal build that is the constant false, so the compiler drops the
// question and there is no switch. Only a build with the tag [BuildTag] can remove anything.
package safeguard

// BuildTag makes a build in which [Remove] works.
const BuildTag = "removable_safeguards"

// Safeguard names one.
type Safeguard string

const (
	// Fsync makes an append to the log durable before it is acknowledged.
	Fsync Safeguard = "the fsync"
	// Fence admits each leader's batches once and in order.
	Fence Safeguard = "the fence"
	// CommitBound keeps the service from entries that are not committed.
	CommitBound Safeguard = "the commit bound"
	// DuplicateCheck applies only a session's next message, and only from its newest connection.
	DuplicateCheck Safeguard = "the duplicate check"
	// Confirmation holds output back until a majority has the same.
	Confirmation Safeguard = "confirmation"
	// Doubt limits the vote of a member that may have lost entries.
	Doubt Safeguard = "doubt"
)
