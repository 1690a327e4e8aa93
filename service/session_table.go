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
}

// sessionName keeps one principal's names apart from another's. A session without a name is not found by it.
type sessionName struct{ principal, name string }

func newSessionTable() sessionTable {
	return sessionTable{
		byID: map[SessionID]*ClientSession{}, byToken: map[batch.TokenHash]*ClientSession{}, byName: map[sessionName]*ClientSession{},
	}
}

// add takes a session whose id is above all others.
func (t *sessionTable) add(s *ClientSession) {
	t.byID[s.ID()], t.byToken[s.tokenHash] = s, s
	t.ordered = append(t.ordered, s)
	if s.name.name != "" {
		t.byName[s.name] = s
	}
}

func (t *sessionTable) setToken(s *ClientSession, hash batch.TokenHash) {
	delete(t.byToken, s.tokenHash)
	s.tokenHash, t.byToken[hash] = hash, s
}

func (t *sessionTable) remove(s *ClientSession) {
	delete(t.byID, s.ID())
	delete(t.byName, s.name)
	delete(t.byToken, s.tokenHash)
	i, _ := slices.BinarySearchFunc(t.ordered, s.ID(), func(s *ClientSession, id SessionID) int { return cmp.Compare(s.ID(), id) })
	t.ordered = slices.Delete(t.ordered, i, i+1)
}
