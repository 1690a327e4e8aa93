package service

import (
	"math/rand/v2"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/run"
)

// replica is one instance of the service with all the replicated state around it. It changes only
// while a committed entry is applied, and is replaced whole when an image is loaded.
type replica struct {
	service ClusteredService

	// These are in the image.
	history      lockstep.History
	formatted    lockstep.Incarnation // the cluster id under which history began
	position     Position
	appVersion   uint32
	fence        batch.Fence
	time         int64
	suspended    bool
	dispute      batch.Check
	digest       digest
	config       *liveconfig.State
	limits       lockstep.Limits // those of config
	random       rand.PCG
	lastSession  SessionID
	sessions     sessionTable
	timers       timerQueue
	selfMessages run.Queue
	streams      streamTable
	// outboxBytes is the sum over the sessions.
	outboxBytes int64

	// These are empty between entries.
	applying   bool
	current    *ClientSession // whose hook is running, for the report of a panic
	running    hookCall
	closing    []*ClientSession
	touched    touchedSessions
	delivering []byte // the copy of a message to itself that is lent to the service
	// These two are sums of hashes, which digestOutput adds to the digest at the end of the entry.
	cancelledTimers  digest
	refusedOrRemoved digest // connects that were refused, and sessions that were removed

	// messages counts the latest entry's messages, for the metrics.
	messages uint64

	observation observation

	quarantine quarantineList
	rand       *rand.Rand
	pulse      *atomic.Uint64
}

func newReplica(service ClusteredService, pulse *atomic.Uint64) *replica {
	r := &replica{
		service:  service,
		sessions: newSessionTable(),
		timers:   timerQueue{byKey: map[timerKey]*timer{}},
		streams:  streamTable{byName: map[string]*publisher{}},
		pulse:    pulse,
		config:   new(liveconfig.State),
	}
	r.rand = rand.New(guardedSource{r})
	return r
}
