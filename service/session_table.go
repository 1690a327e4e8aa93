package service

import (
	"cmp"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/batch"
)

// sessionTable finds sessions. The maps are never ranged over: ordered is, and it is sorted by id.
type sessionTable struct {
	byID    map[SessionID]*ClientSession
	byToken map[batch.TokenHash]*ClientSession
	byName  map[sessionName]*ClientSession
	ordered []*ClientSession
	// places counts the sessions that are not dismissed, and placesOf does so for each principal that has any.
	places   int64
	placesOf map[string]int64
}

// sessionName keeps one principal's names apart from another's. A session without a name is not found by it.
type sessionName struct{ principal, name string }

func newSessionTable() sessionTable {
	return sessionTable{
		byID: map[SessionID]*ClientSession{}, byToken: map[batch.TokenHash]*ClientSession{}, byName: map[sessionName]*ClientSession{},
		placesOf: map[string]int64{},
	}
}

// add takes a session whose id is above all others.
func (t *sessionTable) add(s *ClientSession) {
	t.byID[s.ID()], t.byToken[s.tokenHash] = s, s
	t.ordered = append(t.ordered, s)
	t.places++
	t.placesOf[s.name.principal]++
	if s.name.name != "" {
		t.byName[s.name] = s
	}
}

func (t *sessionTable) setToken(s *ClientSession, hash batch.TokenHash) {
	delete(t.byToken, s.tokenHash)
	s.tokenHash, t.byToken[hash] = hash, s
}

// dismiss gives up a session's place. It may be called again.
func (t *sessionTable) dismiss(s *ClientSession) {
	if s.dismissed {
		return
	}
	s.dismissed = true
	t.places--
	t.placesOf[s.name.principal]--
	if t.placesOf[s.name.principal] == 0 {
		delete(t.placesOf, s.name.principal)
	}
}

func (t *sessionTable) remove(s *ClientSession) {
	t.dismiss(s)
	delete(t.byID, s.ID())
	delete(t.byName, s.name)
	delete(t.byToken, s.tokenHash)
	i, _ := slices.BinarySearchFunc(t.ordered, s.ID(), func(s *ClientSession, id SessionID) int { return cmp.Compare(s.ID(), id) })
	t.ordered = slices.Delete(t.ordered, i, i+1)
}
