package peer

import (
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/measure"
)

// StatusCall is the one way to ask a member how it is: for the status page, before a handover, before a change of
// members, and before an application version is activated. A member that has diverged does not answer.
var StatusCall = Method[StatusRequest, Status]{Name: "status"}

// StatusRequest is zero for a member's status as it is now.
type StatusRequest struct {
	// Position is what the member's service must have applied, for the member to be fit to lead. It is given
	// Patience to get there.
	Position lockstep.Position
	Patience time.Duration
	// LeadFollows says that the lead is on its way to the member, if it is fit. The member holds the clients that come
	// to it, until there is a leader or the call ends.
	LeadFollows bool
	// Probe has the member prove its way to the leader and back, which may take two seconds.
	Probe bool
	// Sessions asks a leader to sum up its sessions.
	Sessions bool
}

// Status is a member's answer.
type Status struct {
	// MemberStatus lacks the Quarantine, which has no bound.
	lockstep.MemberStatus
	Lag time.Duration
	// Page is the URL of its status page, if it has one.
	Page string

	Fitness core.Fitness
	// WantsLead says that its own config prefers it as the leader, and that no operator has had it step aside.
	WantsLead bool

	// StreamsDamaged says that its background check has found rot in the streams.
	StreamsDamaged bool

	// Health is zero unless the request asked for a probe.
	Health lockstep.Health
	// Sessions is nil unless the request asked for them, and the member leads.
	Sessions *measure.Sessions
}
