package promise

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/log"
)

func TestAForgottenPromiseIsNoticed(t *testing.T) {
	var p Promises
	require.NoError(t, p.add(transport.Promise{Term: 3, Vote: 2}))
	require.NoError(t, p.add(transport.Promise{Term: 3, Holds: 10}))
	require.NoError(t, p.add(transport.Promise{Term: 2, Holds: 99}))

	require.NoError(t, p.keptBy(log.State{Term: 3, Vote: 2}, 10))
	require.NoError(t, p.keptBy(log.State{Term: 4}, 5))
	require.ErrorContains(t, p.keptBy(log.State{Term: 2, Vote: 2}, 10), "term 3")
	require.ErrorContains(t, p.keptBy(log.State{Term: 3}, 10), "voted for 2")
	require.ErrorContains(t, p.keptBy(log.State{Term: 3, Vote: 2}, 9), "entry 10")
	require.ErrorContains(t, p.add(transport.Promise{Term: 3, Vote: 1}), "both 2 and 1")
}
