package housekeeping

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// leaderWithFollower is a Raft that has one follower which is catching up.
type leaderWithFollower struct {
	images             *snapshot.Store
	offered, compacted lockstep.Position
	needs              lockstep.Position
	fetching, fails    bool
}

func (r *leaderWithFollower) OfferedImage() lockstep.Position { return r.offered }
func (r *leaderWithFollower) Compacted() lockstep.Position    { return r.compacted }

func (r *leaderWithFollower) OfferNewestImage(_ context.Context, through lockstep.Position) bool {
	if !r.fails {
		r.offered, r.compacted = r.images.Newest().Position, through
	}
	return !r.fails
}

func (r *leaderWithFollower) Needed(affordable func(lockstep.Position) bool) (lockstep.Position, bool) {
	if !affordable(r.needs) {
		return 0, false
	}
	return r.needs, r.fetching
}

func TestAFollowerHoldsTheSnapshotAndThenTheLogUntilTheDiskIsShort(t *testing.T) {
	options := log.Options{FS: vfs.NewMem(), Dir: "/log", SegmentBytes: 16 << 10}
	require.NoError(t, log.Create(options))
	entries, err := log.Open(options)
	require.NoError(t, err)
	defer entries.Close()
	entries.Commit(50)
	_, images := openImages(t)
	for _, position := range []lockstep.Position{10, 20, 30} {
		require.NoError(t, images.Save(position, func(io.Writer) error { return nil }))
	}
	raft, hasRoom := &leaderWithFollower{images: images, offered: 10, needs: 12, fetching: true}, true
	k := &Images{
		Store: images, Log: entries, Raft: raft, HasRoom: func(int64) bool { return hasRoom },
		Progress: func() control.Progress { return control.Progress{Applied: 50} },
	}

	k.offerNewest(t.Context())
	require.NoError(t, k.trim())
	require.EqualValues(t, 10, raft.offered)
	require.Len(t, images.List(), 3, "the snapshot's image stays too")

	raft.fetching = false
	k.offerNewest(t.Context())
	require.EqualValues(t, 30, raft.offered)
	require.EqualValues(t, 12, raft.compacted)

	hasRoom, raft.fails = false, true
	k.offerNewest(t.Context())
	raft.fails, k.nextOffer = false, time.Time{}
	k.offerNewest(t.Context())
	assert.EqualValues(t, 20, raft.compacted, "a failed attempt is made again")
}
