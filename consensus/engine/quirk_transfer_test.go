package engine

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	pb "github.com/lni/dragonboat/v4/raftpb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// largeImageBytes is more than one block of the snapshot's file, and takes that many microseconds on a slow link.
const largeImageBytes = 3_000_000

// halfTransferred has a follower whose slow link has broken, two thirds of the way through the leader's snapshot.
func halfTransferred(t *testing.T) (leader, follower *rig, offer pb.Message) {
	leader = newRig(t, 1, 1, 2, 3).start().lead()
	image := leader.commit("in the image")
	leader.commit("after it")
	require.NoError(t, leader.config.Images.Save(image, func(w io.Writer) error {
		_, err := io.CopyN(w, rand.NewChaCha8([32]byte{}), largeImageBytes)
		return err
	}))
	leader.OfferNewestImage(t.Context(), image)
	leader.wait(2 * tick)

	follower, offer = followerOf(leader), leader.offerFor3()
	all := func(testkit.Link) bool { return true }
	follower.network.Impose(testkit.Rule{Match: all, BytesPerSecond: 1e6})
	follower.receive(offer)
	leader.keepLead(2 * time.Second)
	lift := follower.network.Impose(testkit.Rule{Match: all, Refuse: true})
	leader.keepLead(heartbeat)
	lift()
	require.Len(t, follower.downloads(), 1)
	require.Zero(t, follower.observer.installed.Load())
	return leader, follower, offer
}

func (r *rig) downloads() (paths []string) {
	names, err := r.config.FS.List("/images")
	require.NoError(r.t, err)
	for _, name := range names {
		if strings.HasSuffix(name, ".download") {
			paths = append(paths, "/images/"+name)
		}
	}
	return paths
}

func (r *rig) flipByte(path string, offset int64) {
	file, err := r.config.FS.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	require.NoError(r.t, err)
	_, err = file.WriteAt([]byte{^r.readFile(path)[offset]}, offset)
	require.NoError(r.t, err)
	require.NoError(r.t, file.Close())
}

func (r *rig) snapshotDirs() []string {
	names, err := r.config.FS.List(r.messenger.fetcher.dir.snapshots(r.config.Replica))
	require.NoError(r.t, err)
	return names
}

func TestABrokenTransferGoesOnWhereItEnded(t *testing.T) {
	for name, meanwhile := range map[string]func(follower *rig, offer *pb.Message){
		"at once":             func(*rig, *pb.Message) {},
		"after a restart":     func(follower *rig, _ *pb.Message) { follower.stop(); follower.start().Serve() },
		"from another leader": func(_ *rig, offer *pb.Message) { offer.From, offer.Term = 2, offer.Term+1 },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				leader, follower, offer := halfTransferred(t)
				meanwhile(follower, &offer)
				follower.receive(offer)
				follower.wait(largeImageBytes / 2 * time.Microsecond)
				require.Equal(t, leader.config.Images.List(), follower.config.Images.List())
				assert.EqualValues(t, offer.LogIndex, follower.config.Log.CommitPosition())
				assert.Empty(t, follower.downloads())

				// The log must name the file by the path that dragonboat reads it from.
				follower.stop()
				assert.Equal(t, leader.OfferedImage(), follower.start().OfferedImage())
			})
		})
	}
}

func TestANewLeadersOfferEndsATransferThatStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, follower, offer := halfTransferred(t)
		follower.network.Impose(testkit.Rule{Hold: true, Match: func(l testkit.Link) bool { return l.To == 1 }})
		follower.receive(offer)
		follower.wait(heartbeat)
		offer.From, offer.Term = 2, offer.Term+1
		follower.receive(offer)
		follower.wait(largeImageBytes / 2 * time.Microsecond)
		require.Equal(t, leader.config.Images.List(), follower.config.Images.List())
	})
}

func TestADownloadThatACrashHasDamagedIsFetchedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, follower, offer := halfTransferred(t)
		follower.flipByte(follower.downloads()[0], 1000)
		follower.receive(offer)
		follower.wait(largeImageBytes * time.Microsecond)
		require.Zero(t, follower.config.Log.Marker().Index)
		require.Empty(t, follower.downloads())
		require.Empty(t, follower.snapshotDirs())

		follower.receive(offer)
		follower.wait(2 * largeImageBytes * time.Microsecond)
		assert.Equal(t, leader.config.Images.List(), follower.config.Images.List())
		assert.NoError(t, follower.Err())
	})
}

func TestADamagedTailIsNotInstalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, _, _ := withSnapshot(t)
		follower, offer := followerOf(leader), leader.offerFor3()
		body, err := follower.config.Images.Download(snapshot.RaftSlot, leader.config.Images.Newest())
		require.NoError(t, err)
		_, err = io.WriteString(body, "image, and no tail")
		require.NoError(t, err)
		body.Close()
		follower.receiveOffer(offer)
		require.Zero(t, follower.config.Log.Marker().Index)
		follower.receiveOffer(offer)
		assert.EqualValues(t, offer.LogIndex, follower.config.Log.CommitPosition())
	})
}

func TestALeaderSendsNoByteOfADamagedBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, follower, offer := halfTransferred(t)
		leader.flipByte(leader.snapshotFile(), fileHeaderBytes+fileBlockBytes+1)
		follower.receive(offer)
		follower.wait(largeImageBytes * time.Microsecond)
		require.ErrorContains(t, leader.Err(), "is damaged")
		assert.Less(t, len(follower.readFile(follower.downloads()[0])), fileBlockBytes)
	})
}

// Dragonboat's own transfer ends in a message with no term, which Raft takes for one of its present term.
func TestADeposedLeadersSnapshotNamesNoSecondLeaderForATerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, _, _ := withSnapshot(t)
		follower, offer := followerOf(leader), leader.offerFor3()
		leaderAndTerm := func() point {
			id, term, _, err := follower.host.GetLeaderID(shard)
			require.NoError(t, err)
			return point{term, id}
		}
		// The next leader is heard at the last moment, while the snapshot's file is written.
		follower.onDisk.Store(new(func(op errorfs.Op) error { //nolint:unparam // it only delays
			if op.Kind == errorfs.OpCreate && strings.Contains(op.Path, snapshotSuffix) {
				follower.messenger.deliver(batchOf(pb.Message{Type: pb.Heartbeat, From: 2, To: 3, Term: 9}))
				time.Sleep(tick)
			}
			return nil
		}))
		follower.receiveOffer(offer)
		require.Equal(t, point{9, 2}, leaderAndTerm())
		require.Zero(t, follower.config.Log.Marker().Index)
		require.Empty(t, follower.snapshotDirs())
		require.Len(t, follower.downloads(), 1, "it is kept for the next leader's offer")

		follower.receiveRaw(pb.Message{Type: pb.InstallSnapshot, From: 1})
		assert.Equal(t, point{9, 1}, leaderAndTerm())
	})
}

func TestRaftRepeatsItsOfferUntilTheFollowerAcks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, _, last := withSnapshot(t)
		follower, offer := followerOf(leader), leader.offerFor3()
		follower.receiveOffer(offer)
		require.EqualValues(t, last, follower.await(1, pb.ReplicateResp).LogIndex)

		// That ack is lost.
		leader.keepLead(electionTimeout / 2)
		leader.receive(pb.Message{Type: pb.HeartbeatResp, From: 3, Term: offer.Term})
		follower.receive(leader.await(3, pb.InstallSnapshot))
		leader.receive(follower.await(1, pb.ReplicateResp))
		leader.keepLead(electionTimeout / 2)
		leader.sent(3, pb.Replicate)
		leader.receive(pb.Message{Type: pb.HeartbeatResp, From: 3, Term: offer.Term})
		next := leader.commit("the next")
		assert.EqualValues(t, next, leader.await(3, pb.Replicate).LogIndex+1)
		assert.Empty(t, leader.sent(3, pb.InstallSnapshot))
	})
}

func TestALeaderKeepsWhatAFollowerNeedsOnlyWhileThatCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _, last := withSnapshot(t)
		type need struct {
			after    lockstep.Position
			snapshot bool
		}
		needed := func(affordable bool) (n need) {
			n.after, n.snapshot = r.Needed(func(lockstep.Position) bool { return affordable })
			return n
		}
		require.Zero(t, needed(true))
		r.messenger.catchUps.fetches(3, last)
		require.Equal(t, need{last, true}, needed(true))
		require.Zero(t, needed(false))
		require.Zero(t, needed(true), "the log has been trimmed by now")
		r.messenger.catchUps.fetches(3, last)

		later := r.commit("later")
		r.receive(r.ack(3, uint64(last)))
		require.Equal(t, need{last, false}, needed(true))
		r.keepLead(2 * electionTimeout)
		latest := r.commit("latest")
		r.receive(r.ack(3, uint64(later)))
		require.Equal(t, need{later, false}, needed(true), "that took too long for it to have caught up")
		r.receive(r.ack(3, uint64(latest)))
		require.Zero(t, needed(true))

		r.messenger.catchUps.fetches(3, last)
		r.keepLead(electionTimeout)
		r.receive(pb.Message{Type: pb.HeartbeatResp, From: 3, Term: r.term()})
		r.keepLead(patienceFactor * electionTimeout)
		require.NotZero(t, needed(true))
		r.keepLead(tick)
		assert.Zero(t, needed(true), "it has died")
	})
}

func TestTheStreamsOffsetsAreThoseOfItsParts(t *testing.T) {
	assert.Equal(t, streamHeaderBytes, binary.Size(streamHeader{}))
	assert.Equal(t, streamStart, fileHeaderBytes+len(noSessions))
}
