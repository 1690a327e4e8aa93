package lockstep

import "time"

// ArchiveStatus is what one member has seen of the archive that its config names.
type ArchiveStatus struct {
	// Position is the last entry that the member has seen to be in the archive, with its events.
	Position Position `json:"position"`
	// Lag is for how long the oldest confirmed entry after that has waited. In JSON it is nanoseconds.
	Lag time.Duration `json:"lag"`
	// Problem is empty unless the archive is down, refused or far behind. It is worded to follow "member N", whose log has the details.
	Problem string `json:"problem,omitempty"`
}
