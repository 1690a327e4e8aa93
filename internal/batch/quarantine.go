package batch

import (
	"github.com/lockstep-rsm/lockstep"
)

// The hooks that change replicated state, by their names.
const (
	HookMessage      = "OnSessionMessage"
	HookInit         = "OnInit"
	HookOpen         = "OnSessionOpen"
	HookDisconnect   = "OnSessionDisconnect"
	HookResume       = "OnSessionResume"
	HookTakeover     = "OnSessionTakeover"
	HookClose        = "OnSessionClose"
	HookTimer        = "OnTimerEvent"
	HookSelfMessage  = "OnSelfMessage"
	HookTerm         = "OnNewLeadershipTermEvent"
	HookAppVersion   = "OnAppVersionChange"
	HookConfigChange = "OnConfigChange"
)

// Covers reports whether quarantining q also skips another call, which has panicked elsewhere.
func Covers(q, other lockstep.Poison) bool {
	return q.Same(other) || (other.Hook == HookTerm && Skips(&q, HookTerm, lockstep.CallPosition{Entry: other.Position}, other.AppVersion))
}

// Skips reports whether quarantining q skips a call of a hook other than OnSessionMessage.
func Skips(q *lockstep.Poison, hook string, call lockstep.CallPosition, appVersion uint32) bool {
	if hook == HookTerm {
		return q.Hook == hook && q.Position <= call.Entry && q.AppVersion == appVersion
	}
	return q.Hook == hook && q.Position == call.Entry && q.Index == call.Index
}
