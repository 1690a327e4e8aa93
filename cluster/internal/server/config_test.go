package server

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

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
		decoded, err := withArgs(func(_ *request, args wire.ConfigChange) (*batch.ConfigChange, error) { return changeOf(args, "root") })(&request{args: args})
		if err != nil {
			return
		}
		change := decoded.(*batch.ConfigChange)
		var b batch.Batch
		action := batch.ClusterActionRequest{Action: schema.ActionConfigure, Change: change}
		require.NoError(t, b.Decode(new(batch.Encoder).Encode(&batch.Batch{Number: 1, Action: action})))
		if len(change.DependsOn) == 0 {
			change.DependsOn = nil
		}
		require.Equal(t, action, b.Action)
	})
}
