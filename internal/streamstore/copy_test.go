package streamstore

import (
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func TestACopyHasOneCommitAndCountsHolesAsTrimmed(t *testing.T) {
	open := func() *Store {
		s, err := Open(Options{FS: vfs.NewMem(), Dir: "streams", Incarnation: 1, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		t.Cleanup(s.Close)
		return s
	}
	from, to := open(), open()
	publish := func(number uint64) {
		var b stream.Builder
		b.Add(number, lockstep.CallPosition{Entry: lockstep.Position(10 * number), Index: 1}, int64(number), nil)
		require.NoError(t, publish(from, b.Finish(nil, "s")))
	}
	publish(1)
	from.Join(30, 3, map[string]uint64{"s": 3})
	publish(4)
	view, err := from.View()
	require.NoError(t, err)
	defer view.Close()
	publish(5)
	_, err = from.Trim(Retention{Before: 100})
	require.NoError(t, err)
	assert.EqualValues(t, 1, requireFound(t, from, "s", 0), "nothing is trimmed under a view")
	assert.Equal(t, []int{40, 1}, []int{int(view.Through), view.Incomplete})

	require.NoError(t, view.Export(to.Import(view.Through, map[string]uint64{"s": 4})))
	require.NoError(t, to.Sync())
	for after, want := range map[uint64]wire.Place{
		0: {Outcome: schema.OutcomeFound, After: 1}, 1: {Outcome: schema.OutcomeTrimmed, After: 3}, 3: {Outcome: schema.OutcomeFound, After: 4},
	} {
		_, place, err := to.Read("s", after, nil)
		require.NoError(t, err)
		assert.Equal(t, want, place)
	}
	assert.Zero(t, to.Incomplete())
}
