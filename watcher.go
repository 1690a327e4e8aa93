package lockstep

import "time"

// WatchTopic is what a watch is on.
type WatchTopic string

// The topics.
const (
	// ConfigTopic is the values of the live configuration.
	ConfigTopic WatchTopic = "config"
	// ViewTopic is the cluster's View.
	ViewTopic WatchTopic = "view"
)

// WatcherStanding says what a watcher has made of its member's latest change to what it watches.
type WatcherStanding string

// The standings of a watcher.
const (
	// WatcherPending has not answered for that change yet.
	WatcherPending WatcherStanding = "pending"
	// WatcherAccepted has acked it.
	WatcherAccepted WatcherStanding = "accepted"
	// WatcherRejected has refused it.
	WatcherRejected WatcherStanding = "rejected"
)

// WatcherStatus is what a member knows of one watcher.
type WatcherStatus struct {
	// ID numbers the member's watchers as they connect.
	ID uint64 `json:"id"`
	// Name is what the watcher calls itself. Nothing vouches for it.
	Name string `json:"name"`
	// Principal is who the member authenticated it as.
	Principal string `json:"principal"`
	// Address is where it has connected from, and Since is when.
	Address string    `json:"address"`
	Since   time.Time `json:"since"`
	// Names has the first few names that it watches, and NameCount counts them all.
	Names     []string `json:"names"`
	NameCount int      `json:"name_count"`
	// Progress is how far it has come.
	Progress
}

// Progress is how far a watcher has come.
type Progress struct {
	// Standing is what it has made of the latest change.
	Standing WatcherStanding `json:"state"`
	// Version is the last that it has acked.
	Version uint64 `json:"version"`
	// Pushed is the last version that it was sent.
	Pushed uint64 `json:"pushed"`
	// Retries counts the pushes in a row that were sent again because it did not answer.
	Retries int `json:"retries,omitempty"`
	// Rejected is the version that it last refused, and Reason is its own text for why. Its next ack clears both.
	Rejected uint64 `json:"rejected,omitempty"`
	Reason   string `json:"reason,omitempty"`
}
