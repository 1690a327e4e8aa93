package measure

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
)

func TestACrowdOfAbandonedSessionsHidesNoBlockedOne(t *testing.T) {
	all := make([]lockstep.ClientInfo, 10_000)
	for i := range all {
		all[i] = lockstep.ClientInfo{ID: lockstep.SessionID(i + 1), State: lockstep.StateDisconnected}
	}
	for i := range 20 {
		all[i].State = lockstep.StateConnected
	}
	all[9999].State = lockstep.StateBlocked
	s := SumUp(all)
	assert.Equal(t, []StateCount{{lockstep.StateBlocked, 1}, {lockstep.StateDisconnected, 9979}, {lockstep.StateConnected, 20}}, s.Counts)
	require.Len(t, s.Named, 15)
	assert.Equal(t, append(all[:5:5], all[9999], all[20]), s.Named[:7])
	assert.EqualValues(t, 9985, s.Others)
}
