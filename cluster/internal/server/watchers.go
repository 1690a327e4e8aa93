package server

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/access"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/watch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// A page of watchers lists each with a few of its names, so that it fits a frame whatever they are called.
	watchersPerPage = 500
	namesListed     = 4
)

// Watchers serves those who watch the live configuration or the view.
type Watchers struct {
	replica *Replica
	// limit is for each topic by itself, so that the clients' watches on the view keep out none on the configuration.
	limit  int64
	topics map[lockstep.WatchTopic]*topic
	lastID atomic.Uint64
}

// NewWatchers is given a function that returns the newest view, and a channel that is closed at the next.
func NewWatchers(replica *Replica, view func() (lockstep.View, <-chan struct{}), limit int64) *Watchers {
	configState := func() (*watch.State, <-chan struct{}) {
		config, replaced := replica.Link.Config()
		return watch.NewState(config.Version, config.List("")), replaced
	}
	viewState := func() (*watch.State, <-chan struct{}) {
		v, replaced := view()
		text, _ := json.Marshal(v) // it has only strings and numbers
		return watch.NewState(v.Version, []*lockstep.Value{{Name: string(lockstep.ViewTopic), Version: v.Version, Text: string(text)}}), replaced
	}
	return &Watchers{replica: replica, limit: limit, topics: map[lockstep.WatchTopic]*topic{
		lockstep.ConfigTopic: {load: configState, watchers: map[uint64]*watcher{}},
		lockstep.ViewTopic:   {load: viewState, watchers: map[uint64]*watcher{}},
	}}
}

func (s *Watchers) serve(c *client) error {
	opening, err := c.first.Watch()
	if err != nil {
		return err
	}
	if err := c.checkCluster(ids.Cluster{Name: opening.Cluster}); err != nil {
		return err
	}
	w := &watcher{topic: s.topics[opening.Topic], opening: opening, listed: lockstep.WatcherStatus{
		ID: s.lastID.Add(1), Name: opening.Label, Principal: c.who.Name, Address: c.conn.RemoteAddr().String(), Since: time.Now().UTC(),
	}}
	if !accept.HasLowDescriptor(c.conn) || !w.topic.add(w, s.limit) {
		return busy("the node has as many watchers as max_watchers, or its limit on open files, allows" + orKeeps)
	}
	defer w.topic.remove(w)
	conn, done, err := s.replica.greet(c, lockstep.KindWatcher, opening.Label)
	defer done()
	if err != nil {
		return err
	}
	w.reading = conn
	return w.serve()
}

// list gives one page of a topic's watchers.
func (s *Watchers) list(request wire.WatchersRequest) (wire.WatchersPage, error) {
	t := s.topics[request.Topic]
	if t == nil {
		return wire.WatchersPage{}, core.Declinef("the topic is %q or %q, not %.64q", lockstep.ConfigTopic, lockstep.ViewTopic, request.Topic)
	}
	t.mu.Lock()
	all := maps.Clone(t.watchers)
	t.mu.Unlock()
	state, _ := t.current()
	page := wire.WatchersPage{Version: state.Version}
	for _, id := range slices.Sorted(maps.Keys(all)) {
		if len(page.Watchers) == watchersPerPage {
			page.More = true
			break
		}
		if id > request.After {
			page.Watchers = append(page.Watchers, all[id].describe(state))
		}
	}
	return page, nil
}

// topic is the watchers of one thing, and the state that they share.
type topic struct {
	load   func() (*watch.State, <-chan struct{})
	places access.Places

	mu       sync.Mutex
	watchers map[uint64]*watcher
	// state is made once for all of them, and holds until replaced is closed.
	state    *watch.State
	replaced <-chan struct{}
}

func (t *topic) add(w *watcher, limit int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	fits := t.places.Take(w.listed.Principal, limit)
	if fits {
		t.watchers[w.listed.ID] = w
	}
	return fits
}

func (t *topic) remove(w *watcher) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.watchers, w.listed.ID)
	t.places.Leave(w.listed.Principal)
}

// current returns the present state, and a channel that is closed when there may be another.
func (t *topic) current() (*watch.State, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	select {
	case <-t.replaced:
		t.state = nil
	default:
	}
	if t.state == nil {
		t.state, t.replaced = t.load()
	}
	return t.state, t.replaced
}
