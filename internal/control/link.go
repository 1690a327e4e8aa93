package control

import (
	"sync"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/timeline"
)

// queueLength bounds each direction. The agent waits when its events are not taken; the module,
// which must never wait for the agent, keeps few commands outstanding.
const queueLength = 1024

// Link joins one consensus module to one agent.
type Link struct {
	Commands chan Command
	Events   chan Event
	// Queries are apart from the commands, so that no number of them holds up one of those.
	Queries chan *Query
	// Progressed is signalled after a SetProgress that is urgent, and after each while Awaited is set.
	// Otherwise the module looks when it has something else to do: waking it costs more than most entries.
	Progressed chan struct{}
	Awaited    atomic.Bool
	// Closed is closed by the module when it takes no more events.
	Closed chan struct{}
	// Pulse grows while the agent works through an entry, which tells a slow service from a hung one.
	Pulse atomic.Uint64
	// Output is all that waits for confirmation. A release signals Progressed, as a SetProgress does.
	Output Output
	// Meter and Confirmer may be replaced until the agent runs.
	Meter     Meter
	Confirmer Confirmer
	// Journal takes what the log adds to the cluster's timeline. It is nil unless it is set before the agent runs.
	Journal *timeline.Journal

	config atomic.Pointer[publication]

	mu       sync.Mutex
	progress Progress
}

// NewLink returns an idle link.
func NewLink() *Link {
	l := &Link{
		Commands:   make(chan Command, queueLength),
		Events:     make(chan Event, queueLength),
		Queries:    make(chan *Query, queueLength),
		Progressed: make(chan struct{}, 1),
		Meter:      noMeter{},
		Closed:     make(chan struct{}),
	}
	l.Confirmer, l.Output.onRelease = trusting{&l.Output}, func() { l.wake(false) }
	l.SetConfig(new(liveconfig.State))
	return l
}

// SetProgress replaces the progress. It does not wait for the module.
func (l *Link) SetProgress(p Progress, urgent bool) {
	l.mu.Lock()
	l.progress = p
	l.mu.Unlock()
	l.wake(urgent)
}

func (l *Link) wake(urgent bool) {
	if !urgent && !l.Awaited.Load() {
		return
	}
	select {
	case l.Progressed <- struct{}{}:
	default:
	}
}

// Progress returns what was last set.
func (l *Link) Progress() Progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.progress
}
