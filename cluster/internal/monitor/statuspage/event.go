package statuspage

import (
	"log/slog"
	"strings"
	"time"
)

// Event is one line of the node's log. Its text may hold anything that a user or a stranger has said.
type Event struct {
	Time  time.Time
	Level slog.Level
	// Details are the attributes, as key=value.
	Message, Details string
}

func (e Event) String() string { return strings.TrimSpace(e.Message + " " + e.Details) }
