package log

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
)

func TestAWatchNoticesAnOlderCopyThoughTheLogGoesOnWriting(t *testing.T) {
	o := Options{Dir: t.TempDir() + "/log", Owner: 1}
	require.NoError(t, Create(o))
	l, err := Open(o)
	require.NoError(t, err)
	defer func() { require.NoError(t, l.Close()) }()
	var w Watch
	next := lockstep.Position(1)
	writeAndCheck := func() error {
		require.NoError(t, l.Append(Step{State: State{Term: 1}, Entries: []Entry{{Index: next, Term: 1, Data: []byte("x" + string(make([]byte, 3000)) + "x")}}}))
		next++
		return w.Check(l)
	}
	require.NoError(t, writeAndCheck())
	_, path := l.Files()
	older, err := os.ReadFile(path)
	require.NoError(t, err)
	for range 4 {
		require.NoError(t, writeAndCheck())
	}
	require.NoError(t, os.WriteFile(path, older, 0o600))
	require.ErrorContains(t, writeAndCheck(), path+" has been overwritten")
}
