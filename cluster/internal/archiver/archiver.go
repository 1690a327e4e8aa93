// Package archiver copies a member's confirmed log, events and images to the archive, and says what the member may trim.
//
// Members need not agree on anything. Each follows the archive by itself, and trims only what it has seen there. The leader writes
// what is missing at once, and any other member does once it has waited in vain. So it does not matter who leads, whose config
// names which archive, or whether they share a directory.
package archiver

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const (
	// pollInterval is short, so that a busy leader takes its entries while they are in the log's cache.
	pollInterval = 25 * time.Millisecond
	// lookInterval is how often a member asks the archive for what it is waiting for, and idleInterval how often if that is nothing.
	lookInterval = 500 * time.Millisecond
	idleInterval = 5 * time.Second
	// segmentAge is how long entries wait for more, unless they are segmentBytes already.
	segmentAge   = 2 * time.Second
	segmentBytes = 4 << 20
	// patience is how long a member that does not lead leaves the writing to others.
	patience = 6 * time.Second
	// stopTime is how long a node that stops goes on, to leave nothing out.
	stopTime = 3 * time.Second

	// A request may take requestTime, and as long again as its bytes need at slowestRate, in bytes a second.
	requestTime = 20 * time.Second
	slowestRate = 128 << 10
	// attachTime allows for listing the folders of many years.
	attachTime = 3 * time.Minute
)

// State is where a member stands.
type State struct {
	History lockstep.History
	// Confirmed is the last entry that is applied, and whose output is confirmed. Its events are released.
	Confirmed lockstep.Position
	Leads     bool
	// CaughtUp says that the member is past the replay of its start, in which a bad build may take a bad image.
	CaughtUp bool
	Voters   int
}

// Config is what an Archiver is made of.
type Config struct {
	Archive    *archive.Archive
	Identity   datadir.Identity
	Quarantine []lockstep.Poison
	Records    *store.Store
	Log        *log.Log
	Images     *snapshot.Store
	Streams    *streamstore.Store
	State      func() State
	// Peers lists the other members.
	Peers  func() []lockstep.MemberID
	Dial   peer.Dialer
	Logger *slog.Logger
}

// Archiver is one member's. Any goroutine may call its methods.
type Archiver struct {
	config Config
	health health

	mu   sync.Mutex
	seen seen
}

// seen is what the member knows to be in the archive. The zero value is nothing.
type seen struct {
	// history is a copy, whose End this member has found to be its own.
	history *archive.History
	// writes says that this member wrote the last segment.
	writes bool
	// image is one of its own. That and all before it are archived, and so is the log up to it.
	image lockstep.Position
}

// New touches nothing.
func New(config Config) *Archiver {
	return &Archiver{config: config, health: health{logger: config.Logger.With("archive", config.Archive.Location.String())}}
}

// Run returns a moment after the context ends.
func (a *Archiver) Run(ctx context.Context) {
	defer a.config.Archive.Close()
	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	segments, images := newSegmentWriter(a), &imageWriter{archiver: a}
	var running sync.WaitGroup
	// An image may take minutes, and the log must not wait for it.
	running.Go(func() { a.repeat(ctx, segmentsTask, pollInterval, func() error { return segments.step(work, false) }) })
	running.Go(func() { a.repeat(ctx, imagesTask, lookInterval, func() error { return images.step(work, false) }) })
	for overdue := make(overdueImages); dial.Pause(ctx, lookInterval); {
		a.health.judge(a.config.State().Confirmed, overdue.any(a.config.Images.List(), a.KeepFrom()))
	}
	defer time.AfterFunc(stopTime, cancel).Stop()
	running.Wait()
	if a.lastSeen().history == nil && a.Status().Problem != "" {
		return
	}
	if err := errors.Join(segments.step(work, true), images.step(work, true)); err != nil {
		a.health.logger.Warn("the node stops before all that it has is archived", "archived_position", a.Status().Position, "error", err)
	}
}

func (a *Archiver) repeat(ctx context.Context, t task, interval time.Duration, step func() error) {
	for pause := interval; dial.Pause(ctx, pause); {
		pause = interval
		switch err := step(); {
		case errors.Is(err, errNotDue):
		case err != nil:
			a.health.note(t, err)
			pause = 2 * lookInterval
		default:
			a.health.note(t, nil)
		}
	}
}

// errNotDue says that a step has not tried the archive.
var errNotDue = errors.New("nothing is due")

func withTimeFor(ctx context.Context, bytes int64) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, requestTime+time.Duration(bytes/slowestRate)*time.Second)
}

func (a *Archiver) lastSeen() seen {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.seen
}

// see takes nil when the member can no longer rely on anything in the archive.
func (a *Archiver) see(h *archive.History, writes bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if h == nil {
		a.seen = seen{}
		return
	}
	a.seen.history, a.seen.writes = new(*h), writes
	a.health.reach(h.End.To.Position)
}

func (a *Archiver) seeImage(in *archive.History, position lockstep.Position) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if h := a.seen.history; h != nil && h.Origin == in.Origin {
		a.seen.image = max(a.seen.image, position)
	}
}

// KeepFrom is the oldest image that the member must keep, with the log after it. With 0 it must keep everything.
func (a *Archiver) KeepFrom() lockstep.Position { return a.lastSeen().image }

// KeepEventsFrom is the cluster time from which the member must keep events. It is never 0.
func (a *Archiver) KeepEventsFrom() int64 {
	if h := a.lastSeen().history; h != nil && h.End.Until != 0 {
		return h.End.Until
	}
	return math.MinInt64
}

// Status never waits for the archive.
func (a *Archiver) Status() *lockstep.ArchiveStatus { return a.health.status() }
