package engine

import (
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

func (r *rig) saveImage(position lockstep.Position) {
	require.NoError(r.t, r.config.Images.Save(position, func(w io.Writer) error { _, err := io.WriteString(w, "image"); return err }))
}

// withSnapshot is a leader whose snapshot has an image, and one entry after that.
func withSnapshot(t *testing.T) (r *rig, image, last lockstep.Position) {
	r = newRig(t, 1, 1, 2, 3).start().lead()
	image, last = r.commit("in the image"), r.commit("after it")
	r.saveImage(image)
	r.OfferNewestImage(t.Context(), image)
	r.wait(2 * tick)
	require.Equal(t, image, r.OfferedImage())
	return r, image, last
}

// offerFor3 has member 3 answer the leader with an empty log.
func (r *rig) offerFor3() pb.Message {
	probe := r.await(3, pb.Replicate)
	r.receive(pb.Message{Type: pb.ReplicateResp, From: 3, Term: probe.Term, LogIndex: probe.LogIndex, Reject: true})
	return r.await(3, pb.InstallSnapshot)
}

// followerOf is member 3, whose peers both answer calls with a leader's snapshot.
func followerOf(leader *rig) *rig {
	r := newRig(leader.t, 3, 1, 2, 3).start()
	r.Serve()
	source := &snapshotSource{files: leader.config.FS, db: leader.db, failure: leader.failure, catchUps: leader.messenger.catchUps}
	source.serve(r.calls[1])
	source.serve(r.calls[2])
	return r
}

func (r *rig) receiveOffer(offer pb.Message) {
	r.receive(offer)
	r.wait(heartbeat)
}

func (r *rig) readFile(path string) []byte {
	file, err := r.config.FS.Open(path)
	require.NoError(r.t, err)
	defer file.Close()
	content, err := io.ReadAll(file)
	require.NoError(r.t, err)
	return content
}

func (r *rig) garble(path string) {
	require.NoError(r.t, disk.Replace(r.config.FS, path, func(w io.Writer) error { _, err := io.WriteString(w, "garbled"); return err }))
}

func (r *rig) snapshotFile() string {
	s, _ := r.db.GetSnapshot(shard, 0)
	return s.Filepath
}

func TestASnapshotIsTakenAtTheAppliedEntrySoItCarriesATail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, image, last := withSnapshot(t)
		require.Equal(t, last, leader.config.Log.Marker().Index)
		require.Equal(t, image, leader.Compacted())

		follower := followerOf(leader)
		follower.receiveOffer(leader.offerFor3())
		require.EqualValues(t, image, follower.observer.installed.Load())
		require.Equal(t, last, follower.config.Log.CommitPosition())
		entry, err := ReadEntry(follower.config.Log, last)
		require.NoError(t, err)
		assert.Equal(t, "after it", string(entry.Data))
	})
}

// An error from PrepareSnapshot would make dragonboat panic.
func TestNoSnapshotIsTakenJustAfterOneOfRaftsOwnEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1).start().lead()
		image := r.commit("entry")
		r.saveImage(image)
		r.addJoiner()
		r.OfferNewestImage(t.Context(), image)
		require.Zero(t, r.OfferedImage())
		r.commit("another")
		r.OfferNewestImage(t.Context(), image)
		assert.Equal(t, image, r.OfferedImage())
	})
}

// Dragonboat would panic at the bad file. The engine writes dragonboat's format itself, so the two must agree.
func TestADamagedSnapshotFileIsMadeAgainAsDragonboatWroteIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, image, _ := withSnapshot(t)
		path := r.snapshotFile()
		r.stop()
		written := r.readFile(path)
		r.garble(path)
		r.start()
		assert.Equal(t, written[fileHeaderBytes:], r.readFile(path)[fileHeaderBytes:])
		assert.NoError(t, r.Err())
		assert.Equal(t, image, r.OfferedImage(), "dragonboat has loaded it")
	})
}

func TestADirectoryMayMoveToAnotherPathAndHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, image, _ := withSnapshot(t)
		path, files := r.snapshotFile(), r.config.FS
		r.stop()
		host, err := os.Hostname()
		require.NoError(t, err)
		require.True(t, strings.HasPrefix(path, "/raft/"+host+"/"), path)
		// Dragonboat would panic at any of these. The last is there only after a crash.
		for _, own := range []string{"/raft/dragonboat.ds", "/raft/NODEHOST.ID"} {
			require.NotEmpty(t, r.readFile(own))
			r.garble(own)
		}
		r.garble(files.PathJoin(files.PathDir(path), "dragonboat.snapshot.message"))
		require.NoError(t, files.Rename("/raft/"+host, "/raft/another-host"))
		require.NoError(t, files.Rename("/raft", "/moved"))
		r.config.Dir = "/moved"
		r.failDisk(errorfs.OpCreate, snapshotSuffix) // so that the file must be found, and not made again

		r.start()
		assert.Equal(t, strings.Replace(path, "/raft/", "/moved/", 1), r.snapshotFile())
		assert.Equal(t, image, r.OfferedImage())
	})
}

func TestAFoundedLogStartsAsIfItsSnapshotHadComeFromALeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, 1, 2, 3)
		r.saveImage(5)
		require.NoError(t, Found(r.config.Log, Inheritance{
			Cluster: testCluster, Member: 1, Founders: r.config.Founders, Term: 9, From: 5, Last: 7,
			Next: func() (control.Entry, error) { return control.Entry{Term: 8, Data: []byte("inherited")}, nil },
		}))
		r.start().lead()
		assert.EqualValues(t, 9, r.commit("new"))
		assert.EqualValues(t, 10, r.term())
		assert.Equal(t, []string{"new"}, r.observer.entries())
	})
}
