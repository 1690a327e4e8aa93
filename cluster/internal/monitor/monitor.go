// Package monitor is all through which a node is seen from outside: its mark file, its timeline, its metrics and its HTTP port.
// It exists from before the node's files are open, since a start may be long, or fail. It sees the running node only
// through [Node].
package monitor

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/internal/monitor/statuspage"
	"github.com/lockstep-rsm/lockstep/cluster/internal/monitor/web"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/mark"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/timeline"
)

// Node is what the monitor reads of a running node, on any goroutine. Vitals and Status may still be called once
// the node has stopped. The others are not called after Withdraw, except for Done.
type Node interface {
	// Vitals is all that the node measures.
	Vitals() measure.Vitals
	// Status is the node's role, readiness and positions.
	Status() lockstep.MemberStatus
	// Images lists the images that the node keeps.
	Images() []measure.Image
	// Survey asks every member for its status.
	Survey(context.Context) []measure.Member
	// Live reports whether the node is running, and not hung.
	Live() bool
	// Done is closed once the node is stopping.
	Done() <-chan struct{}
}

// Config says where a node is to be seen.
type Config struct {
	Member lockstep.MemberID
	// Dir is the data directory, which gets the mark. LockDir is the subdirectory that a running node keeps locked.
	FS           vfs.FS
	Dir, LockDir string
	Logger       *slog.Logger
	// Registry, unless nil, gets the node's metrics.
	Registry prometheus.Registerer

	// HTTPAddress is empty for a node without an HTTP port. The rest is for that port.
	HTTPAddress        string
	PageURL            string
	Listen             func(address string) (net.Listener, error)
	MaxUnauthenticated int
}

// Monitor follows one run of a node. One goroutine at a time may call its methods; its Logger is for any.
type Monitor struct {
	config  Config
	logger  *slog.Logger
	started time.Time
	events  recentEvents
	history statuspage.History
	mark    *mark.Writer
	// cluster is set by Begin.
	cluster  ids.Cluster
	timeline timeline.Recorder
	// locked is set once the directory is, and attached once the node runs.
	locked   atomic.Bool
	attached atomic.Pointer[Node]
	// These keep a file that cannot be written to one warning.
	markFails, timelineFails atomic.Bool

	// These are nil unless they are in use.
	registered *collector
	server     *web.Server
	// exposedAs is the cluster's name as they give it.
	exposedAs string

	stop    chan struct{}
	beating sync.WaitGroup
}

// New touches no file and no port.
func New(config Config) *Monitor {
	m := &Monitor{config: config, started: time.Now(), mark: mark.NewWriter(config.FS, config.Dir), stop: make(chan struct{})}
	m.logger = tee(config.Logger, m.keep)
	return m
}

// Logger is for the whole node. It passes each line to the config's, and keeps the latest for the page and the mark.
func (m *Monitor) Logger() *slog.Logger { return m.logger }

func (m *Monitor) keep(e statuspage.Event) {
	m.events.add(e)
	switch {
	case e.Level >= slog.LevelError:
		// The process may be about to end: dragonboat logs what it then panics with.
		m.mark.Change(func(k *lockstep.Mark) { mark.AddError(k, e.Time, e.String()) })
		m.saveMark(true)
	case e.Level >= slog.LevelWarn:
		m.mark.Change(func(k *lockstep.Mark) { mark.AddWarning(k, e.Time, e.String()) })
	}
}

// Begin starts the mark's heartbeat. Call it once the directory is locked, and End before it is unlocked.
func (m *Monitor) Begin(cluster ids.Cluster) {
	m.mark.Change(func(k *lockstep.Mark) {
		k.Cluster, k.Incarnation, k.Member = cluster.Name, cluster.Incarnation, m.config.Member
	})
	m.locked.Store(true)
	m.saveMark(false)
	m.cluster = cluster
	m.beginTimeline()
	m.beating.Go(m.beat)
	m.beating.Go(m.keepTimeline)
}

func (m *Monitor) beat() {
	ticker := time.NewTicker(mark.Heartbeat)
	defer ticker.Stop()
	var last measure.Vitals
	for {
		select {
		case <-m.stop:
			return
		case <-ticker.C:
		}
		m.noteStatus()
		if m.config.HTTPAddress != "" {
			last = m.sample(last)
		}
		m.saveMark(false)
	}
}

// Attach gives the monitor the node, once that runs.
func (m *Monitor) Attach(node Node) {
	m.history.Record(node.Vitals(), time.Now())
	m.attached.Store(&node)
}

// node is nil until Attach.
func (m *Monitor) node() Node {
	if node := m.attached.Load(); node != nil {
		return *node
	}
	return nil
}

func (m *Monitor) vitals() (v measure.Vitals, known bool) {
	if node := m.node(); node != nil {
		return node.Vitals(), true
	}
	v.ID = m.config.Member
	return v, false
}

// sample adds to the page's charts. It also notes the events that are too routine for the log.
func (m *Monitor) sample(last measure.Vitals) measure.Vitals {
	v, known := m.vitals()
	if !known {
		return last
	}
	now := time.Now()
	m.history.Record(v, now)
	if v.Ready && !last.Ready {
		m.events.add(statuspage.Event{Time: now, Message: "the node is ready", Details: fmt.Sprint("position=", v.AppliedPosition)})
	} else if last.Ready && !v.Ready {
		m.events.add(statuspage.Event{Time: now, Level: slog.LevelWarn, Message: "the node is no longer ready", Details: fmt.Sprint("position=", v.AppliedPosition)})
	}
	if last.ID != 0 && v.ImagePosition > last.ImagePosition {
		m.events.add(statuspage.Event{Time: now, Message: "stored a snapshot", Details: fmt.Sprint("position=", v.ImagePosition, " bytes=", v.ImageBytes)})
	}
	return v
}

// End notes in the mark that the run is over, and its cause if it has failed.
func (m *Monitor) End(cause error) {
	m.Withdraw()
	close(m.stop)
	m.beating.Wait()
	m.noteStatus()
	m.endTimeline(cause)
	m.warnOfMark(m.mark.Close(cause))
}
