package batch

import (
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// The hooks that change replicated state, by their names.
const (
	HookMessage      = "OnSessionMessage"
	HookInit         = "OnInit"
	HookOpen         = "OnSessionOpen"
	HookDisconnect   = "OnSessionDisconnect"
	HookResume       = "OnSessionResume"
	HookClose        = "OnSessionClose"
	HookTimer        = "OnTimerEvent"
	HookSelfMessage  = "OnSelfMessage"
	HookTerm         = "OnNewLeadershipTermEvent"
	HookAppVersion   = "OnAppVersionChange"
	HookConfigChange = "OnConfigChange"
)

// Quarantine is an operator's order to skip one call of a hook, which every member is given apart from the log.
type Quarantine struct {
	Position ids.Position `json:"position"`
	// Session is set if the hook was for one, and Message if it was OnSessionMessage.
	Session ids.Session `json:"session"`
	Message uint64      `json:"message"`
	// Any other is named by Hook, and by its Index among the entry's calls. Subject says what it was called for.
	Hook    string `json:"hook,omitempty"`
	Index   uint32 `json:"index,omitempty"`
	Subject string `json:"subject,omitempty"`
	// AppVersion is set for OnNewLeadershipTermEvent. Every restart calls that hook again, so it is skipped from Position
	// on, for as long as this application version is in force.
	AppVersion uint32 `json:"app_version,omitempty"`
	// The rest is for the record.
	Panic  string    `json:"panic"`
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
}

// Same reports whether two orders are for the same call.
func (q Quarantine) Same(other Quarantine) bool {
	return q.Position == other.Position && q.Session == other.Session && q.Message == other.Message && q.Index == other.Index
}

// Covers reports whether a call that has panicked elsewhere is skipped by this order.
func (q Quarantine) Covers(other Quarantine) bool {
	return q.Same(other) || (other.Hook == HookTerm && q.Skips(HookTerm, ids.Call{Entry: other.Position}, other.AppVersion))
}

// Skips reports whether this order skips a call of a hook other than OnSessionMessage.
func (q *Quarantine) Skips(hook string, call ids.Call, appVersion uint32) bool {
	if hook == HookTerm {
		return q.Hook == hook && q.Position <= call.Entry && q.AppVersion == appVersion
	}
	return q.Hook == hook && q.Position == call.Entry && q.Index == call.Index
}

// Call names the call, to stand as a noun in a sentence.
func (q Quarantine) Call() string {
	switch {
	case q.Message != 0:
		return fmt.Sprintf("message %d of session %d", q.Message, q.Session)
	case q.Session != 0:
		return fmt.Sprintf("%s for session %d", q.Hook, q.Session)
	case q.Subject != "":
		return q.Hook + " for " + q.Subject
	}
	return q.Hook
}

// Effect says what skipping it does, as a sentence.
func (q Quarantine) Effect() string {
	switch q.Hook {
	case HookInit:
		return "The service starts without it."
	case HookOpen:
		return "The session is closed, and the service never hears of it."
	case HookDisconnect, HookResume:
		return "The session is closed."
	case HookClose:
		return "The session ends, and the service is not told."
	case HookTimer:
		return "The timer is dropped."
	case HookSelfMessage:
		return "The message is dropped."
	case HookTerm:
		return "The hook is not called for any term until a later application version is activated."
	case HookAppVersion:
		return "The application version stays as it was."
	case HookConfigChange:
		return "The change is refused."
	}
	return "The message is never applied, and its session is closed."
}
