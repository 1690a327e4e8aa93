package lookup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
)

const (
	// readTimeout bounds one look at one source.
	readTimeout = 5 * time.Second
	// minRetry follows a source's first failure, and doubles up to the interval.
	minRetry = 250 * time.Millisecond
	// refreshRest is the least time between a look and one that Refresh asks for.
	refreshRest = time.Second
)

// source belongs to its Watcher's goroutine.
type source struct {
	name string
	read func(ctx context.Context, before []string) ([]string, error)
	// eachFault has every new fault reported, and not only an outage's first. It is for what a person edits.
	eachFault bool
	good      []string
	fault     error
}

// Watcher keeps a list of addresses in step with its sources. Any goroutine may use it.
type Watcher struct {
	sources  []*source
	list     []string
	interval time.Duration
	logger   *slog.Logger

	fileChanged, wanted chan struct{}
	// looked is closed after the first look, and done when the goroutine has ended.
	looked, done chan struct{}
	stop         context.CancelFunc

	mu        sync.Mutex
	addresses []string
	err       error
	changed   chan struct{}
}

// Watch starts to follow valid settings, and does not wait. A list alone takes no goroutine.
func Watch(s lockstep.Lookup, list []string, logger *slog.Logger) *Watcher {
	return WatchThrough(nil, s, list, logger)
}

// WatchThrough is Watch, but reaches the address server through connect, unless that is nil.
func WatchThrough(connect func(context.Context, string) (net.Conn, error), s lockstep.Lookup, list []string, logger *slog.Logger) *Watcher {
	w := &Watcher{
		interval: cmp.Or(s.Interval, defaultInterval), logger: logger, fileChanged: make(chan struct{}, 1), wanted: make(chan struct{}, 1),
		looked: make(chan struct{}), done: make(chan struct{}), changed: make(chan struct{}), stop: func() {},
	}
	if s.File != "" && uses(s, "file") {
		file := &memberFile{path: s.File, changed: w.fileChanged, logger: logger}
		w.sources = append(w.sources, &source{name: "the member file " + s.File, read: file.read, eachFault: true})
	}
	if s.DNS != "" && uses(s, "dns") {
		read := func(ctx context.Context, _ []string) ([]string, error) { return readDNS(ctx, s) }
		w.sources = append(w.sources, &source{name: "the DNS name " + s.DNS, read: read})
	}
	if s.URL != "" && uses(s, "url") {
		server := newAddressServer(s, connect)
		w.sources = append(w.sources, &source{name: "the address server " + server.name(), read: server.read})
	}
	if uses(s, "list") {
		w.list = slices.Clone(list)
	}
	if len(w.sources) == 0 {
		w.addresses = w.list
		close(w.looked)
		close(w.done)
		return w
	}
	var ctx context.Context
	ctx, w.stop = context.WithCancel(context.Background())
	go w.run(ctx)
	return w
}

// Addresses returns the last good list, which nobody may change. It is empty until there has been one.
func (w *Watcher) Addresses() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.addresses
}

// Err is what went wrong at the last look, even if a list was kept or another source gave one.
func (w *Watcher) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// Looked is closed once the first look has ended, well or not. That takes up to 5 s for each source.
func (w *Watcher) Looked() <-chan struct{} { return w.looked }

// Changed returns a channel that is closed when the list next changes. Take it before Addresses.
func (w *Watcher) Changed() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.changed
}

// Refresh asks for an early look, as when no address answers. However often it is called, that is one a second.
func (w *Watcher) Refresh() { signal(w.wanted) }

// Close returns when the goroutine has ended.
func (w *Watcher) Close() {
	w.stop()
	<-w.done
}

func (w *Watcher) run(ctx context.Context) {
	defer close(w.done)
	defer func() { _ = notifications.watch(w.fileChanged, nil) }()
	err := w.look(ctx)
	close(w.looked)
	for pause := time.Duration(0); ; err = w.look(ctx) {
		wait := w.interval
		if err == nil {
			pause = 0
		} else {
			pause = min(max(2*pause, minRetry), w.interval)
			wait = pause
		}
		if !w.await(ctx, wait-rand.N(wait/4)) {
			return
		}
	}
}

// await returns when the next look is due, or false if there will be none.
func (w *Watcher) await(ctx context.Context, wait time.Duration) bool {
	due, rested := time.After(wait), time.After(refreshRest)
	var wanted <-chan struct{}
	for {
		select {
		case <-rested:
			wanted = w.wanted
			continue
		case <-w.fileChanged:
			// The pause gathers a burst of events, and bounds the cost of a busy directory.
			return dial.Pause(ctx, settleTime)
		case <-wanted:
		case <-due:
		case <-ctx.Done():
		}
		return ctx.Err() == nil
	}
}

// look goes down the sources as far as the first that has ever given a list.
func (w *Watcher) look(ctx context.Context) (err error) {
	addresses := w.list
	for _, s := range w.sources {
		w.consult(ctx, s)
		if s.fault != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", s.name, s.fault))
		}
		if s.good != nil {
			addresses = s.good
			break
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = err
	if !slices.Equal(addresses, w.addresses) {
		w.addresses = addresses
		close(w.changed)
		w.changed = make(chan struct{})
	}
	return err
}

func (w *Watcher) consult(ctx context.Context, s *source) {
	bounded, cancel := context.WithTimeoutCause(ctx, readTimeout, fmt.Errorf("no answer within %v", readTimeout))
	defer cancel()
	list, err := s.read(bounded, s.good)
	switch {
	case ctx.Err() != nil:
		return
	case err == nil:
		if s.fault != nil {
			w.logger.Info("member lookup has recovered", "source", s.name, "addresses", list)
		} else if s.good != nil && !slices.Equal(list, s.good) {
			w.logger.Info("member lookup gives new addresses", "source", s.name, "addresses", list)
		}
		s.good = list
	case s.fault != nil && (!s.eachFault || err.Error() == s.fault.Error()):
	case s.good != nil:
		w.logger.Warn("member lookup failed, so the last good list stays in use", "source", s.name, "error", err, "addresses", s.good)
	default:
		w.logger.Warn("member lookup failed, and this source has given no list yet", "source", s.name, "error", err)
	}
	s.fault = err
}
