package wire

import (
	"github.com/lockstep-rsm/lockstep"
)

// The commands on the live configuration. Any member that is in touch with a leader answers those that read.
const (
	CommandConfigGet     = "config-get"
	CommandConfigList    = "config-list"
	CommandConfigHistory = "config-history"
	// CommandConfigBegin reads only Decided, with the right that a change needs.
	CommandConfigBegin  = "config-begin"
	CommandConfigChange = "config-change"
)

// ConfigQuery is the arguments of the commands that read. Name is a prefix for a list, and empty for all history.
type ConfigQuery struct {
	Name string `json:"name"`
}

// ConfigAnswer is their result.
type ConfigAnswer struct {
	Version uint64 `json:"version"`
	// Decided is the Since of a change that begins now.
	Decided uint64           `json:"decided"`
	Values  []lockstep.Value `json:"values,omitempty"`
	// Limits has each reserved name that was asked for, with the limit in force.
	Limits  map[string]int64  `json:"limits,omitempty"`
	Changes []lockstep.Change `json:"changes,omitempty"`
	Trimmed uint64            `json:"trimmed,omitempty"`
}

// ConfigChange is the arguments of CommandConfigChange, whose result is a liveconfig.Outcome. The Text is in
// base64, so that the largest fits a first frame whatever it holds.
type ConfigChange struct {
	ID        []byte   `json:"id"`
	Since     uint64   `json:"since"`
	Name      string   `json:"name"`
	Text      []byte   `json:"text,omitempty"`
	DependsOn []string `json:"depends_on,omitempty"`
	Delete    bool     `json:"delete,omitempty"`
	IfVersion *uint64  `json:"if_version,omitempty"`
}
