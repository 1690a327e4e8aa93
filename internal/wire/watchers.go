package wire

import (
	"time"

	"github.com/lockstep-rsm/lockstep/internal/watch"
)

// CommandWatchers lists one node's watchers. Any node answers it.
const CommandWatchers = "watchers"

// WatchersRequest asks for a page of a topic's watchers: those with ids above After.
type WatchersRequest struct {
	Topic watch.Topic `json:"topic"`
	After uint64      `json:"after,omitempty"`
}

// WatchersPage is the result of CommandWatchers.
type WatchersPage struct {
	// Version is the topic's, on this node.
	Version  uint64    `json:"version"`
	Watchers []Watcher `json:"watchers"`
	More     bool      `json:"more,omitempty"`
}

// Watcher is what a node knows of one.
type Watcher struct {
	// ID counts the node's watchers as they connect.
	ID uint64 `json:"id"`
	// Name is what the watcher calls itself, and Principal is who the node authenticated it as.
	Name      string    `json:"name"`
	Principal string    `json:"principal"`
	Address   string    `json:"address"`
	Since     time.Time `json:"since"`
	// Names is the first few that it watches, of NameCount.
	Names     []string `json:"names"`
	NameCount int      `json:"name_count"`
	watch.Progress
}
