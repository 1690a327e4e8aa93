package cluster

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/events"
	"github.com/lockstep-rsm/lockstep/internal/mark"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/metrics"
	"github.com/lockstep-rsm/lockstep/internal/statuspage"
	"github.com/lockstep-rsm/lockstep/internal/web"
)

// monitor is all through which a node is seen from outside: its mark, its metrics and its HTTP port. It is there
// from before the node's files are open, since a start may be long, or fail. Nothing in the node waits for it.
type monitor struct {
	config  Config
	started time.Time
	events  events.Recent
	history statuspage.History
	mark    *mark.Writer
	// locked is set once the directory is, and module once it runs.
	locked atomic.Bool
	module atomic.Pointer[consensus.Module]
	// markFails keeps a broken mark to one warning.
	markFails atomic.Bool

	// These are nil unless they are in use.
	registered *metrics.Collector
	server     *web.Server
	// exposedAs is the cluster's name as they give it.
	exposedAs string

	stop    chan struct{}
	beating sync.WaitGroup
}

func newMonitor(config Config, env environment.Environment) *monitor {
	return &monitor{config: config, started: time.Now(), mark: mark.NewWriter(env.FS, config.Dir), stop: make(chan struct{})}
}

// logger is for the whole node.
func (m *monitor) logger() *slog.Logger {
	return events.Tee(m.config.Logger, func(e events.Event) {
		switch m.events.Add(e); {
		case e.Level >= slog.LevelError:
			// The process may be about to end: dragonboat logs what it then panics with.
			m.mark.Change(func(k *mark.Mark) { k.AddError(e.Time, e.String()) })
			m.saveMark(true)
		case e.Level >= slog.LevelWarn:
			m.mark.Change(func(k *mark.Mark) { k.AddWarning(e.Time, e.String()) })
		}
	})
}

// begin is called once the directory is locked.
func (m *monitor) begin(d *directory) {
	m.mark.Change(func(k *mark.Mark) {
		k.Cluster, k.Incarnation, k.Member = d.identity.Cluster, d.identity.Incarnation, d.identity.Member
	})
	m.locked.Store(true)
	m.saveMark(false)
	m.beating.Go(func() {
		ticker := time.NewTicker(mark.Heartbeat)
		defer ticker.Stop()
		for last := (measure.Vitals{}); ; m.saveMark(false) {
			select {
			case <-m.stop:
				return
			case <-ticker.C:
			}
			if m.noteStatus(); m.config.HTTPAddress != "" {
				last = m.sample(last)
			}
		}
	})
}

func (m *monitor) attach(module *consensus.Module) {
	m.history.Record(module.Vitals(), time.Now())
	m.module.Store(module)
}

func (m *monitor) vitals() (v measure.Vitals, known bool) {
	if module := m.module.Load(); module != nil {
		return module.Vitals(), true
	}
	v.ID = m.config.ID
	return v, false
}

// sample also notes the events that are too routine for the log.
func (m *monitor) sample(last measure.Vitals) measure.Vitals {
	v, known := m.vitals()
	if !known {
		return last
	}
	now := time.Now()
	m.history.Record(v, now)
	if v.Ready && !last.Ready {
		m.events.Add(events.Event{Time: now, Message: "the node is ready", Details: fmt.Sprint("position=", v.AppliedPosition)})
	} else if last.Ready && !v.Ready {
		m.events.Add(events.Event{Time: now, Level: slog.LevelWarn, Message: "the node is no longer ready", Details: fmt.Sprint("position=", v.AppliedPosition)})
	}
	if last.ID != 0 && v.ImagePosition > last.ImagePosition {
		m.events.Add(events.Event{Time: now, Message: "stored a snapshot", Details: fmt.Sprint("position=", v.ImagePosition, " bytes=", v.ImageBytes)})
	}
	return v
}

// withdraw takes the node off its port and its registry. It must come before the module's Close, and may be called again.
func (m *monitor) withdraw() {
	if m.server != nil {
		m.server.Close()
	}
	if m.registered != nil {
		m.config.Metrics.Unregister(m.registered)
	}
	m.server, m.registered = nil, nil
}

// end must come before the directory is unlocked.
func (m *monitor) end(cause error) {
	m.withdraw()
	close(m.stop)
	m.beating.Wait()
	m.noteStatus()
	m.warnOfMark(m.mark.Close(cause))
}
