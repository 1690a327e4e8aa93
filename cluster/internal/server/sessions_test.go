package server

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/internal/control"
)

// connections is a leader that has that many.
type connections struct {
	MessagePath
	count, waiting int
}

func (c connections) Connections(string) (all, waiting int, _ error) { return c.count, c.waiting, nil }

func TestOpensThatWaitLeaveConnectionsForOthers(t *testing.T) {
	const full = 10 + spareConnections/2
	s := Sessions{Link: control.NewLink(), Max: 10, Module: connections{count: full - 1}}
	assert.NoError(t, s.checkRoom(nil, ""))
	s.Module = connections{count: full}
	assert.ErrorContains(t, s.checkRoom(nil, ""), "wait to be opened")
}

func TestSessionsFromBeforeALowerLimitKeepTheirConnections(t *testing.T) {
	const sessions = 2 * spareConnections
	s := Sessions{Link: control.NewLink(), Max: 10, Module: connections{count: sessions}}
	s.Link.SetProgress(control.Progress{Sessions: sessions}, false)
	assert.NoError(t, s.checkRoom(nil, ""), "a takeover is an open")
	assert.EqualValues(t, sessions, s.room())
}

func TestOnePrincipalsWaitingOpensLeaveConnectionsForTheOthers(t *testing.T) {
	s := Sessions{Link: control.NewLink(), Max: 10, Module: connections{count: 500, waiting: 500}}
	assert.ErrorContains(t, s.checkRoom(nil, "greedy"), `500 sessions of principal "greedy" wait`)
	s.Module = connections{count: 500}
	assert.NoError(t, s.checkRoom(nil, "other"))
}
