package cluster_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const (
	scrubRest       = 4 * time.Second
	keepsOnText     = "it goes on serving"
	coveredText     = "takes an image to cover it"
	storeRemadeText = "made again from memory"
)

func startScrubRig(t *testing.T, nodes int) *damageRig {
	t.Helper()
	return startDamageRig(t, rigOptions{nodes: nodes, scrubRest: scrubRest})
}

// passFirstPages puts the log's first page out of reach of its next write, which would mend it, and of its watch.
func (r *damageRig) passFirstPages() {
	r.t.Helper()
	r.sayAlone(strings.Repeat("x", 8<<10))
	r.Sync()
}

func (r *damageRig) awaitLogged(id cluster.MemberID, text string) {
	r.t.Helper()
	r.await(fmt.Sprintf("member %d has logged %q", id, text), func() bool { return r.logged(id, text) > 0 })
}

func TestRotThatMemoryCanMendNeedsNoOtherMember(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startScrubRig(t, 1)
		r.giveHistory()
		node, segments := r.Node(1), r.liveFiles(1, "log", ".seg")
		r.rotStore(1)
		for _, path := range r.filesOf(1, ".image") {
			flipBit(r, path)
		}
		flipBitAt(70)(r, segments[len(segments)-3])
		r.awaitLogged(1, storeRemadeText)
		r.awaitLogged(1, "an image is damaged")
		time.Sleep(2 * time.Second)
		r.sayAlone("after")
		require.NoError(t, node.Err())

		want := r.probes[1].journal()
		r.Restart(1)
		r.Sync()
		require.Equal(t, want, r.probes[1].journal())
	})
}

func TestRotInAnOlderSegmentIsCoveredByAnImage(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startScrubRig(t, 3)
		for range 3 { // a follower that lags may put all of one round into a single write
			r.fill()
			r.Sync()
		}
		id := r.follower()
		segments := r.liveFiles(id, "log", ".seg")
		require.True(t, r.hasFrame(segments[2]), "the second segment is no longer being written")
		flipBitAt(70)(r, segments[1])
		r.awaitLogged(id, coveredText)
		time.Sleep(2 * time.Second)
		r.Restart(id)
		r.awaitWhole(id)
		require.EqualValues(t, id, r.replicaOf(id))
		require.Zero(t, r.lines.Count(repairText))
	})
}

func TestMembersThatFindRotAtOnceAreRepairedInTurnAndNeverDone(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startScrubRig(t, 3)
		s := r.Dial()
		r.say(s, "before")
		r.passFirstPages()
		leader, follower := r.Leader(), r.follower()
		r.rotLogEnd(leader)
		r.rotLogEnd(follower)
		sound, fewestVoters := r.Node(6-leader-follower), 3
		// One that must wait for its turn may have begun another segment by then, and an image will do.
		rejoined := func(id cluster.MemberID) bool { return r.logged(id, "joins the cluster") > 0 }
		mended := func(id cluster.MemberID) bool { return rejoined(id) || r.logged(id, "an image covers it") > 0 }
		r.await("both are mended", func() bool {
			fewestVoters = min(fewestVoters, len(sound.Voters()))
			granted, joined := r.lines.Count("asks to be replaced"), r.lines.Count("joins the cluster")
			require.LessOrEqual(t, granted, joined+1, "the second is granted its repair before the first is back")
			return mended(leader) && mended(follower)
		})
		require.Equal(t, 2, fewestVoters)
		for _, id := range []cluster.MemberID{leader, follower} {
			r.awaitWhole(id)
			if rejoined(id) {
				require.NotEqualValues(t, id, r.replicaOf(id))
				r.requireKinds(r.keptFiles(id), ".seg")
			}
		}
		require.NotZero(t, r.logged(leader, "handed over"))
		r.say(s, "after")
		r.awaitEvent("before")
	})
}

func TestRotInTheStreamsIsFetchedAgainWithoutAReplacement(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startScrubRig(t, 3)
		r.giveHistory()
		id := r.Leader()
		r.rotStreams(id, 20)
		r.awaitLogged(id, repairText)
		require.NoError(t, r.Node(id).WaitApplied(r.ctx, r.act(client.Resume)))
		r.awaitWhole(id)
		r.requireEventsOn(id)
		r.requireKinds(r.keptFiles(id), ".sst")
		require.EqualValues(t, id, r.replicaOf(id))
	})
}

func TestRotTakesNoMemberDownThatTheClusterNeeds(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startScrubRig(t, 3)
		r.sayAlone("publish s 6 100")
		r.Restart(r.Members()...)
		r.passFirstPages()
		id := r.follower()
		down := 6 - id - r.Leader()
		r.Stop(down)
		r.rotLogEnd(id)
		r.rotStreams(id, 20)
		r.awaitLogged(id, keepsOnText)
		time.Sleep(2 * time.Second) // the mark has a heartbeat
		require.Contains(t, r.describe(id), "the others are no healthy majority")
		require.Contains(t, r.Node(id).Status().Problem, "has damaged files")
		r.sayAlone("by the two")
		require.Empty(t, r.keptFiles(id))

		r.Restart(down)
		r.awaitLogged(id, "joins the cluster")
		r.awaitWhole(id)
		r.requireEventsOn(id)
	})
}

func TestTheBackgroundCheckFindsNothingInFilesThatChangeUnderIt(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startScrubRig(t, 1)
		r.sayAlone("publish s 6 100")
		r.Restart(1)
		r.trimPast(r.Sync(), 1)
		var read atomic.Int64
		r.beforeDisk(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpOpen && strings.HasSuffix(op.Path, ".seg") {
				read.Add(1)
				time.Sleep(time.Second) // long enough for the segment to be trimmed and used again
			}
			return nil
		})
		r.await("the check is at the log", func() bool { return read.Load() > 0 })
		for range 2 {
			r.trimPast(r.Sync(), 1)
		}
		time.Sleep(2 * scrubRest)
		require.Greater(t, read.Load(), int64(1))
		require.Zero(t, r.lines.Count("damaged")+r.lines.Count("background check"))
	})
}

func TestARequestForRepairThatCameToNothingLeavesALaterReplacementToTheOperator(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startScrubRig(t, 3)
		r.Sync()
		id := r.follower()
		require.NoError(t, datadir.Repairs{Rebuild: new(datadir.Rebuild)}.Save(datadir.Layout{FS: r.disk, Root: r.Dir(id)}))
		time.Sleep(2 * scrubRest)
		require.NoError(t, client.ReplaceMember(r.ctx, r.ClientConfig(), client.MemberChange{ID: id, NoWait: true}))
		require.ErrorIs(t, r.Wait(id), cluster.ErrRemoved)
		require.Zero(t, r.lines.Count("joins the cluster"))
		require.Empty(t, r.keptFiles(id))
	})
}

func TestStreamsAreNotSetAsideWhileAllOthersKnowOfRotInTheirs(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startScrubRig(t, 3)
		r.giveHistory()
		for _, id := range r.others(3) {
			require.NoError(t, datadir.Repairs{Barred: "the test says so"}.Save(datadir.Layout{FS: r.disk, Root: r.Dir(id)}))
			r.rotStreams(id, 20)
		}
		for _, id := range r.others(3) {
			r.awaitLogged(id, keepsOnText)
		}
		r.rotStreams(3, 20)
		r.awaitLogged(3, "has damaged streams")
		require.Empty(t, r.keptFiles(3))
	})
}

func TestADamagedMemberIsTheLastChoiceForTheLead(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{nodes: 3, scrubRest: scrubRest, configure: func(c *cluster.Config) { c.PreferredLeader = 1 }})
		r.giveHistory()
		r.await("member 1 leads", func() bool { return r.Leader() == 1 })
		require.NoError(t, datadir.Repairs{Barred: "the test says so"}.Save(datadir.Layout{FS: r.disk, Root: r.Dir(1)}))
		r.rotStreams(1, 20)
		r.awaitLogged(1, keepsOnText)
		term := r.term()
		time.Sleep(3 * scrubRest)
		require.Equal(t, term, r.term(), "it is not preferred back")

		transfer := func() cluster.MemberID {
			handover, err := client.TransferLeader(r.ctx, r.ClientConfig(), 0)
			require.NoError(t, err)
			return handover.To
		}
		for range 4 {
			require.NotEqualValues(t, 1, transfer())
		}
		r.Stop(5 - r.Leader())
		require.EqualValues(t, 1, transfer())
	})
}
