package engine

import (
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// In each of these, dragonboat would panic if it saw the error.

func TestAFailedAppendSilencesTheEngine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3).start()
		r.guard.failAppends.Store(true)
		before := r.config.Log.CommitPosition()
		r.receive(r.proposal(2))
		r.wait(3 * electionTimeout)
		require.ErrorIs(t, r.Err(), errorfs.ErrInjected)
		assert.Empty(t, r.messages)
		r.stop()
		assert.Equal(t, before, r.config.Log.CommitPosition())
	})
}

func TestAFailedWriteOfASnapshotOnlyDropsThatSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1).start().lead()
		image := r.commit("entry")
		r.saveImage(image)
		r.failDisk(errorfs.OpFileWrite, snapshotSuffix)
		r.OfferNewestImage(t.Context(), image)
		require.Zero(t, r.OfferedImage())

		r.onDisk.Store(nil)
		r.commit("another")
		r.OfferNewestImage(t.Context(), image)
		assert.Equal(t, image, r.OfferedImage())
		assert.NoError(t, r.Err())
	})
}

func TestAFailedRemovalOfASnapshotFailsTheEngine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _, _ := withSnapshot(t)
		image := r.commit("entry")
		r.saveImage(image)
		r.failDisk(errorfs.OpRemoveAll, "/raft")
		r.OfferNewestImage(t.Context(), image)
		r.wait(heartbeat)
		assert.ErrorIs(t, r.Err(), errorfs.ErrInjected)
	})
}

func TestASnapshotThatCannotBeStoredFailsTheEngine(t *testing.T) {
	for path, kind := range map[string]errorfs.OpKind{snapshotSuffix: errorfs.OpFileWrite, ".download": errorfs.OpFileWriteAt} {
		synctest.Test(t, func(t *testing.T) {
			leader, _, _ := withSnapshot(t)
			follower := followerOf(leader)
			follower.failDisk(kind, path)
			follower.receiveOffer(leader.offerFor3())
			assert.ErrorContains(t, follower.Err(), "storing the leader's snapshot", path)
		})
	}
}

func TestTroubleWithDragonboatsDirectoryIsAnErrorFromStart(t *testing.T) {
	for path, kind := range map[string]errorfs.OpKind{"/raft": errorfs.OpMkdirAll, "NODEHOST.ID": errorfs.OpCreate, "snapshot-part": errorfs.OpMkdirAll} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, 1, 1)
			r.failDisk(kind, path)
			assert.ErrorContains(t, r.tryStart(), errorfs.ErrInjected.Error(), path)
		})
	}
}
