package consensus

import (
	"bytes"
	"encoding/json"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func TestIngressFollowsTheLimitOnMessages(t *testing.T) {
	l := newLeader(t)
	l.leadership.sequencer.started = false // nothing is sequenced
	var large run.Queue
	large.Append(8 << 20)
	frame := new(wire.Encoder).Ingress(wire.Ingress{Messages: large.Take(math.MaxInt)})
	read := func(c *connection) error { return l.readWithinPool(c, wire.NewReader(bytes.NewReader(frame)), nil) }
	old := l.connect(outbox.New(1, run.Run{First: 1}), 1)
	require.ErrorIs(t, read(old), wire.ErrMalformed)

	raised := testLimits
	raised.MaxMessageBytes = 8 << 20
	l.leadership.setLimits(raised)
	l.leadership.setLimits(testLimits)
	require.ErrorIs(t, read(l.connect(outbox.New(2, run.Run{First: 1}), 1)), wire.ErrMalformed)
	require.Less(t, l.leadership.sequencer.overdraft.size, len(frame))
	require.NoError(t, read(old), "it may have sent before it heard")
}

func TestSessionsFromBeforeALowerLimitKeepTheirConnections(t *testing.T) {
	l := newLeader(t)
	const sessions = 2 * spareConnections
	l.link.SetProgress(control.Progress{Sessions: sessions}, false)
	l.leadership.sequencer.suspended = true
	for range sessions {
		l.leadership.admit(new(connection), wire.Connect{}, auth.Principal{})
	}
	assert.NoError(t, l.checkRoom(nil), "a takeover is an open")
	assert.EqualValues(t, sessions, l.sessionRoom())
}

// Whatever the leader takes from an admin, every member can read from the log.
func FuzzConfigChange(f *testing.F) {
	for _, args := range []wire.ConfigChange{
		{ID: make([]byte, 16), Since: 1, Name: "a", Text: []byte("é"), DependsOn: []string{"b", "c"}, IfVersion: new(uint64(2))},
		{ID: make([]byte, 16), Name: "a", Delete: true},
		{ID: make([]byte, 16), Name: "a", Delete: true, Text: []byte("x")},
		{ID: make([]byte, 3), Name: "a"},
	} {
		encoded, err := json.Marshal(args)
		require.NoError(f, err)
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, args []byte) {
		change, err := changeOf(&adminCall{args: args, who: auth.Principal{Name: "root"}})
		if err != nil {
			return
		}
		var b batch.Batch
		action := batch.ClusterActionRequest{Action: schema.ActionConfigure, Change: change}
		require.NoError(t, b.Decode(new(batch.Encoder).Encode(&batch.Batch{Number: 1, Action: action})))
		if len(change.DependsOn) == 0 {
			change.DependsOn = nil
		}
		require.Equal(t, action, b.Action)
	})
}
