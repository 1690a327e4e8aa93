package server

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/internal/control"
)

// connections is a leader that has that many.
type connections struct {
	MessagePath
	count int
}

func (c connections) Connections() (int, error) { return c.count, nil }

func TestOpensThatWaitLeaveConnectionsForOthers(t *testing.T) {
	const full = 10 + spareConnections/2
	s := Sessions{Link: control.NewLink(), Max: 10, Module: connections{count: full - 1}}
	assert.NoError(t, s.checkRoom(nil))
	s.Module = connections{count: full}
	assert.ErrorContains(t, s.checkRoom(nil), "wait to be opened")
}

func TestSessionsFromBeforeALowerLimitKeepTheirConnections(t *testing.T) {
	const sessions = 2 * spareConnections
	s := Sessions{Link: control.NewLink(), Max: 10, Module: connections{count: sessions}}
	s.Link.SetProgress(control.Progress{Sessions: sessions}, false)
	assert.NoError(t, s.checkRoom(nil), "a takeover is an open")
	assert.EqualValues(t, sessions, s.room())
}
