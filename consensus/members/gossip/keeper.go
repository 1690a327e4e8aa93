// Package gossip keeps a node's view of its cluster, and follows members that move.
//
// Members tell each other three things, outside Raft and without a quorum:
//   - Announcements. Each member says where it listens, with a generation that only it raises.
//   - The view, which only a leader issues, from Raft's membership and the announcements.
//   - Their own condition, which is never passed on or stored.
//
// All of it comes over the peer transport, which admits no other cluster, incarnation or data directory. An
// address from anywhere else is only a hint: a place to try while a member is out of touch.
package gossip

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	storeKey = "view"
	// termVersions is how many versions each term starts above the one before. So a new leader outnumbers every
	// view of an earlier one, even those that it has never seen.
	termVersions = 1_000_000
)

// Store is a node's small records.
type Store interface {
	Get(key string, value any) (bool, error)
	Put(key string, value any) error
}

// Config is what a keeper is made of.
type Config struct {
	Cluster ids.Cluster
	// Self is this member as it is now, with no generation.
	Self wire.Announcement
	// Roster has the addresses of the node's config. The keeper sets them from then on.
	Roster *members.Roster
	// Listed is where the config says that members take peers.
	Listed map[lockstep.MemberID]string
	Store  Store
	Logger *slog.Logger
}

// knowledge is what is both told and stored.
type knowledge struct {
	View          lockstep.View       `json:"view"`
	Announcements []wire.Announcement `json:"announcements"`
}

// Keeper may be used by any goroutine.
type Keeper struct {
	config Config
	self   lockstep.MemberID
	wake   chan struct{}

	mu        sync.Mutex
	view      lockstep.View
	announced map[lockstep.MemberID]wire.Announcement
	suggested map[lockstep.MemberID]wire.Announcement
	reports   map[lockstep.MemberID]*report
	// replaced is closed with each new view, and news with whatever peers should hear at once.
	replaced, news chan struct{}
	unsaved        bool
	// others is everyone but this member, as of the last sample. othersChanged is closed when that differs.
	others        []ids.Replica
	othersChanged chan struct{}
	// callRosters has, for each call that is being answered, the roster's Changed channel from when it began.
	callRosters map[context.Context]<-chan struct{}
}

// New takes what the store has, and writes this member's announcement there if it has changed.
func New(c Config) (*Keeper, error) {
	k := &Keeper{
		config: c, self: c.Self.ID, wake: make(chan struct{}, 1), replaced: make(chan struct{}), news: make(chan struct{}),
		othersChanged: make(chan struct{}), callRosters: map[context.Context]<-chan struct{}{},
		view:      lockstep.View{Cluster: c.Cluster.Name, Incarnation: c.Cluster.Incarnation},
		announced: map[lockstep.MemberID]wire.Announcement{}, suggested: map[lockstep.MemberID]wire.Announcement{}, reports: map[lockstep.MemberID]*report{},
	}
	var stored knowledge
	if _, err := c.Store.Get(storeKey, &stored); err != nil {
		return nil, err
	}
	if k.isOurs(stored.View) {
		k.view = stored.View
		for _, a := range stored.Announcements {
			k.record(a)
		}
	}
	if last := k.announced[k.self]; last.Generation == 0 || !samePlace(last, c.Self) {
		k.announceAbove(last.Generation)
	}
	return k, k.save()
}

// Stored is where the members were, as far as a node that is not running had heard.
func Stored(s Store) ([]wire.Announcement, error) {
	var stored knowledge
	_, err := s.Get(storeKey, &stored)
	return slices.DeleteFunc(stored.Announcements, func(a wire.Announcement) bool { return stored.View.Member(a.ID).ID == 0 }), err
}

// StoredView is the last view that a node which is not running had heard of, or zero.
func StoredView(s Store) (lockstep.View, error) {
	var stored knowledge
	_, err := s.Get(storeKey, &stored)
	return stored.View, err
}

func (k *Keeper) isOurs(view lockstep.View) bool {
	return ids.Cluster{Name: view.Cluster, Incarnation: view.Incarnation} == k.config.Cluster
}

func samePlace(a, b wire.Announcement) bool {
	return a.Client == b.Client && a.Peer == b.Peer && a.Equal(b.Labels)
}

func (k *Keeper) record(a wire.Announcement) {
	k.announced[a.ID] = a
	k.config.Roster.SetAddress(a.ID, members.Address{Client: a.Client, Peer: a.Peer})
}

func (k *Keeper) announceAbove(generation uint64) {
	own := k.config.Self
	own.Generation = generation + 1
	k.record(own)
	k.changed()
}

// changed has the knowledge told, stored and, on a leader, put into a view.
func (k *Keeper) changed() {
	k.unsaved = true
	renew(&k.news)
	k.Wake()
}

func renew(signal *chan struct{}) {
	close(*signal)
	*signal = make(chan struct{})
}

// learn takes what is newer in a peer's knowledge.
func (k *Keeper) learn(from lockstep.MemberID, heard knowledge) {
	if heard.View.Version > k.view.Version {
		k.setView(heard.View)
	}
	everyone := k.everyone()
	for _, a := range heard.Announcements {
		switch known := k.announced[a.ID]; {
		case a.ID == k.self:
			// What an earlier directory of this member announced is still about, and must be overtaken.
			if a.Generation >= known.Generation && (a.Generation > known.Generation || !samePlace(a, known)) {
				k.announceAbove(a.Generation)
			}
		case a.Generation > known.Generation && (a.ID == from || slices.Contains(everyone, a.ID)):
			if known.Generation > 0 && (a.Client != known.Client || a.Peer != known.Peer) {
				k.config.Logger.Info("a member has moved", "peer", a.ID, "client_address", a.Client, "peer_address", a.Peer)
			}
			delete(k.suggested, a.ID)
			k.record(a)
			k.changed()
		}
	}
}

func (k *Keeper) setView(view lockstep.View) {
	k.view = view
	renew(&k.replaced)
	k.changed()
}

// issue is for a leader whose roster has every change that was committed before its term.
func (k *Keeper) issue(term lockstep.Term, history lockstep.Incarnation) {
	next := k.guess()
	next.History = history
	next.Term, next.Leader, next.Version = term, k.self, max(uint64(term)*termVersions, k.view.Version+1)
	same := slices.EqualFunc(next.Members, k.view.Members, func(a, b lockstep.ViewMember) bool {
		return a.ID == b.ID && a.Address == b.Address && a.Voter == b.Voter && a.Equal(b.Labels)
	})
	if term > k.view.Term || (term == k.view.Term && !same) {
		k.setView(next)
	}
}

func (k *Keeper) guess() lockstep.View {
	view := lockstep.View{Cluster: k.config.Cluster.Name, Incarnation: k.config.Cluster.Incarnation}
	for _, id := range k.config.Roster.Members() {
		if member, votes := k.config.Roster.Standing(id); member {
			a := k.place(id)
			view.Members = append(view.Members, lockstep.ViewMember{ID: id, Address: a.Client, Voter: votes, Labels: a.Labels})
		}
	}
	return view
}

// place is a member's announcement or, until it has made one, what the roster has.
func (k *Keeper) place(id lockstep.MemberID) wire.Announcement {
	if a, found := k.announced[id]; found {
		return a
	}
	address := k.config.Roster.Address(id)
	return wire.Announcement{ID: id, Client: cmp.Or(address.Client, k.view.Member(id).Address), Peer: address.Peer}
}

// everyone is the members whose addresses are worth knowing. A node that lags has yet to apply what the view shows.
func (k *Keeper) everyone() []lockstep.MemberID {
	all := k.config.Roster.Members()
	for _, m := range k.view.Members {
		all = append(all, m.ID)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (k *Keeper) known() knowledge {
	byID := func(a, b wire.Announcement) int { return cmp.Compare(a.ID, b.ID) }
	return knowledge{View: k.view, Announcements: slices.SortedFunc(maps.Values(k.announced), byID)}
}

// save is for one goroutine at a time.
func (k *Keeper) save() error {
	k.mu.Lock()
	known, unsaved := k.known(), k.unsaved
	k.unsaved = false
	k.mu.Unlock()
	if !unsaved {
		return nil
	}
	return k.config.Store.Put(storeKey, known)
}

// View returns the newest view that this node has heard of, and a channel that is closed at the next.
func (k *Keeper) View() (lockstep.View, <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.view.Version == 0 {
		return k.guess(), k.replaced
	}
	return k.view, k.replaced
}

// Places says where each member is now, in id order.
func (k *Keeper) Places() (places []wire.Announcement) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, id := range k.everyone() {
		places = append(places, k.place(id))
	}
	return places
}

// Suggest takes what a member's locator says, as addresses to try for those that are out of touch.
func (k *Keeper) Suggest(from lockstep.MemberID, places []wire.Announcement) {
	k.mu.Lock()
	defer k.mu.Unlock()
	everyone := k.everyone()
	for _, a := range places {
		known, last := k.announced[a.ID], k.suggested[a.ID]
		newer := a.ID == from || a.Generation > max(known.Generation, last.Generation) || (known.Peer == "" && last.Peer == "")
		if newer && a.Peer != last.Peer && slices.Contains(everyone, a.ID) {
			k.suggested[a.ID] = a
			renew(&k.news)
		}
	}
}
