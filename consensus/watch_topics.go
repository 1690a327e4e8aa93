package consensus

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep/internal/watch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// A page of watchers lists each with a few of its names, so that it fits a frame whatever they are called.
	watchersPerPage = 500
	namesListed     = 4
)

// watches is a node's watchers, and what they share.
type watches struct {
	mu     sync.Mutex
	lastID uint64
	topics map[watch.Topic]*watchedTopic
}

type watchedTopic struct {
	watchers map[uint64]*watcher

	// state is made once for all of them, and holds until replaced is closed.
	mu       sync.Mutex
	state    *watch.State
	replaced <-chan struct{}
}

func newWatches() *watches {
	return &watches{
		topics: map[watch.Topic]*watchedTopic{watch.Config: {watchers: map[uint64]*watcher{}}, watch.View: {watchers: map[uint64]*watcher{}}},
	}
}

// add limits each topic by itself, so that the clients' watches on the view keep out none on the configuration.
func (s *watches) add(w *watcher, limit int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := s.topics[w.opening.Topic].watchers
	if int64(len(all)) >= limit {
		return false
	}
	s.lastID++
	w.id, all[s.lastID] = s.lastID, w
	return true
}

func (s *watches) remove(w *watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.topics[w.opening.Topic].watchers, w.id)
}

// topicState returns the present state, and a channel that is closed when there may be another.
func (m *Module) topicState(topic watch.Topic) (*watch.State, <-chan struct{}) {
	t := m.watches.topics[topic]
	t.mu.Lock()
	defer t.mu.Unlock()
	select {
	case <-t.replaced:
		t.state = nil
	default:
	}
	switch {
	case t.state != nil:
	case topic == watch.View:
		view, replaced := m.View()
		text, _ := json.Marshal(view) // it has only strings and numbers
		t.state, t.replaced = watch.NewState(view.Version, []*watch.Value{{Name: string(topic), Version: view.Version, Text: string(text)}}), replaced
	default:
		config, replaced := m.link.Config()
		t.state, t.replaced = watch.NewState(config.Version, config.List("")), replaced
	}
	return t.state, t.replaced
}

func (m *Module) serveWatchers(call *adminCall) (any, error) {
	var request wire.WatchersRequest
	if err := call.decode(&request); err != nil {
		return nil, err
	}
	t := m.watches.topics[request.Topic]
	if t == nil {
		return nil, declined("the topic is %q or %q, not %.64q", watch.Config, watch.View, request.Topic)
	}
	m.watches.mu.Lock()
	all := maps.Clone(t.watchers)
	m.watches.mu.Unlock()
	state, _ := m.topicState(request.Topic)
	page := wire.WatchersPage{Version: state.Version}
	for _, id := range slices.Sorted(maps.Keys(all)) {
		if page.More = len(page.Watchers) == watchersPerPage; page.More {
			break
		}
		if id > request.After {
			page.Watchers = append(page.Watchers, all[id].describe(state))
		}
	}
	return page, nil
}

func (w *watcher) describe(current *watch.State) wire.Watcher {
	w.mu.Lock()
	defer w.mu.Unlock()
	names := w.feed.Names()
	return wire.Watcher{
		ID: w.id, Name: w.opening.Label, Principal: w.who.Name, Address: w.conn.RemoteAddr().String(), Since: w.since.UTC(),
		Names: names[:min(len(names), namesListed)], NameCount: len(names), Progress: w.feed.Progress(current),
	}
}
