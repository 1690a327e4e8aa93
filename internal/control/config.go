package control

import (
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
)

// ConfigDecided is what became of a batch.ConfigChange.
type ConfigDecided struct {
	Outcome liveconfig.Outcome
	// State is the configuration after it.
	State *liveconfig.State
	// Panic is for the node's log.
	Panic string
}

// publication is a state of the live configuration. replaced is closed when there is a later one.
type publication struct {
	state    *liveconfig.State
	replaced chan struct{}
}

// SetConfig is called as the entry that made a state is released.
func (l *Link) SetConfig(state *liveconfig.State) {
	old := l.config.Load()
	if old == nil || old.state != state {
		l.config.Store(&publication{state: state, replaced: make(chan struct{})})
		if old != nil {
			close(old.replaced)
		}
	}
}

// Config returns the live configuration as this node has released it, and a channel that is closed when there is a
// later state. That may have the same Version: a refusal and a new leader's limits also make one. A node that has
// restarted goes through old states again as it replays its log.
func (l *Link) Config() (*liveconfig.State, <-chan struct{}) {
	p := l.config.Load()
	return p.state, p.replaced
}
