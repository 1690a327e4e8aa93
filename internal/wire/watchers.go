package wire

import (
	"github.com/lockstep-rsm/lockstep"
)

// CommandWatchers lists one node's watchers. Any node answers it.
const CommandWatchers = "watchers"

// WatchersRequest asks for a page of a topic's watchers: those with ids above After.
type WatchersRequest struct {
	Topic lockstep.WatchTopic `json:"topic"`
	After uint64              `json:"after,omitempty"`
}

// WatchersPage is the result of CommandWatchers.
type WatchersPage struct {
	// Version is the topic's, on this node.
	Version  uint64                   `json:"version"`
	Watchers []lockstep.WatcherStatus `json:"watchers"`
	More     bool                     `json:"more,omitempty"`
}
