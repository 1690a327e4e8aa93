package engine

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/lni/dragonboat/v4/statemachine"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// stateMachine is what dragonboat takes for the application. Its state is the commit position; the
// real service follows that from the log, at its own pace.
type stateMachine struct {
	clusterID lockstep.Incarnation
	log       *log.Log
	images    *snapshot.Store
	// dir, on files, is dragonboat's.
	files    vfs.FS
	dir      string
	observer Observer
	commits  *commits
	failure  *failure
	logger   *slog.Logger

	// updated is the last entry that dragonboat has given to Update.
	updated atomic.Uint64
	// offered is the image inside dragonboat's latest snapshot.
	offered atomic.Uint64
}

// Update must never block: a follower with an unapplied entry sits out elections.
func (m *stateMachine) Update(entries []statemachine.Entry) ([]statemachine.Entry, error) {
	if m.failure.err() != nil {
		return entries, nil //nolint:nilerr // dragonboat panics at an error here
	}
	m.updated.Store(entries[len(entries)-1].Index)
	for i := range entries {
		m.commits.applied(entries[i].Index, entries[i].Cmd)
	}
	return entries, nil
}

func (*stateMachine) Lookup(any) (any, error) { return nil, errors.ErrUnsupported }
func (*stateMachine) Close() error            { return nil }
