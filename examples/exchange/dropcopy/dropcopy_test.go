package dropcopy

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

// legs returns events first to last of a stream in which each order makes one trade.
func legs(first, last uint64) (events []client.Event) {
	for n := first; n <= last; n++ {
		fill := trading.Fill{Trade: (n + 1) / 2, Side: trading.Buy, Maker: n%2 == 0, ID: 1<<64 - 1, Account: "'); DROP TABLE fills; --"}
		events = append(events, client.Event{Cursor: client.Cursor{Incarnation: 1<<64 - 1, Number: n}, Last: fill.Maker, Payload: wire.AppendFill(nil, fill)})
	}
	return events
}

func open(t *testing.T, path string) *Store {
	s, err := Open(path, wire.DropCopyStream)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func requireStored(t *testing.T, path string, events uint64) {
	s := open(t, path)
	var rows uint64
	require.NoError(t, s.db.QueryRow(`SELECT count(*) FROM fills WHERE order_id = '18446744073709551615'`).Scan(&rows))
	require.Equal(t, events, rows)
	require.Equal(t, events, s.Cursor().Number)
}

func TestABatchThatEndsBetweenTheLegsStoresNeither(t *testing.T) {
	path := filepath.Join(t.TempDir(), "odd? #name%41.db")
	s := open(t, path)
	require.NoError(t, s.add(legs(1, 3)))
	requireStored(t, path, 2)
	require.NoError(t, s.add(legs(4, 5)))
	requireStored(t, path, 4)

	files, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	for _, file := range files {
		info, err := file.Info()
		require.NoError(t, err)
		require.Contains(t, file.Name(), filepath.Base(path))
		require.Equal(t, os.FileMode(0o600), info.Mode(), file.Name())
	}
}

func TestADatabaseHasOneWriterAndOneStream(t *testing.T) {
	path := filepath.Join(t.TempDir(), "fills.db")
	first, second := open(t, path), open(t, path)
	require.NoError(t, first.add(legs(1, 2)))
	require.ErrorContains(t, second.add(legs(1, 2)), "another process")
	requireStored(t, path, 2)

	_, err := Open(path, "fills/alice")
	require.ErrorContains(t, err, `it follows the stream "dropcopy"`)
}
