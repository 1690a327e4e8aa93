package lockstep

import (
	"fmt"
	"time"
)

// Poison names a call of a hook that made the service panic. An operator may quarantine it, so that the members skip it.
type Poison struct {
	// Position is the log entry that made the call.
	Position Position `json:"position"`
	// Session is set if the hook was called for one.
	Session SessionID `json:"session"`
	// Message is the message's number in that session, if the hook was OnSessionMessage.
	Message uint64 `json:"message"`
	// Hook names any other hook, such as "OnTimerEvent", and Index is its place among the entry's calls.
	Hook  string `json:"hook,omitempty"`
	Index uint32 `json:"index,omitempty"`
	// Subject says in words what that hook was called for.
	Subject string `json:"subject,omitempty"`
	// AppVersion is set for OnNewLeadershipTermEvent. Every restart calls that hook again, so it is skipped from Position
	// on, for as long as this application version is in force.
	AppVersion uint32 `json:"app_version,omitempty"`
	// Panic is the text of the panic.
	Panic string `json:"panic"`
	// Reason is the operator's, and Time is when it was given. Both are zero until the call is quarantined.
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
}

// Same reports whether both name the same call.
func (p Poison) Same(other Poison) bool {
	return p.Position == other.Position && p.Session == other.Session && p.Message == other.Message && p.Index == other.Index
}

// Call names the call, to stand as a noun in a sentence.
func (p Poison) Call() string {
	switch {
	case p.Message != 0:
		return fmt.Sprintf("message %d of session %d", p.Message, p.Session)
	case p.Session != 0:
		return fmt.Sprintf("%s for session %d", p.Hook, p.Session)
	case p.Subject != "":
		return p.Hook + " for " + p.Subject
	}
	return p.Hook
}

// Effect says what skipping the call does, as a sentence.
func (p Poison) Effect() string {
	switch p.Hook {
	case "OnInit":
		return "The service starts without it."
	case "OnSessionOpen":
		return "The session is closed, and the service never hears of it."
	case "OnSessionDisconnect", "OnSessionResume", "OnSessionTakeover":
		return "The session is closed."
	case "OnSessionClose":
		return "The session ends, and the service is not told."
	case "OnTimerEvent":
		return "The timer is dropped."
	case "OnSelfMessage":
		return "The message is dropped."
	case "OnNewLeadershipTermEvent":
		return "The hook is not called for any term until a later application version is activated."
	case "OnAppVersionChange":
		return "The application version stays as it was."
	case "OnConfigChange":
		return "The change is refused."
	}
	return "The message is never applied, and its session is closed."
}
