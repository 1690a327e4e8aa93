package cluster_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// hangArchive holds up every use of the archive's paths that contain a text.
func (r *archiveRig) hangArchive(text string) (lift func()) {
	lifted := make(chan struct{})
	r.beforeDisk(func(op errorfs.Op) error {
		if strings.HasPrefix(op.Path, archivePath) && strings.Contains(op.Path, text) {
			<-lifted
		}
		return nil
	})
	lift = sync.OnceFunc(func() { close(lifted) })
	r.t.Cleanup(lift)
	return lift
}

func (r *archiveRig) haveFirstLead() {
	r.t.Helper()
	r.await("member 1 leads", func() bool {
		_, _ = client.TransferLeader(r.ctx, r.ClientConfig(), 1) // it may not be fit yet
		return r.Leader() == 1
	})
}

func TestALeaderThatStopsIsReplacedWhileItsArchiveHangs(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive)
		r.awaitArchived()
		lift := r.hangArchive("")
		r.trade(1)
		leader := r.Node(r.Leader())
		follower, term := r.Node(leader.Status().ID%3+1), leader.Status().Term
		go func() { _ = leader.Close() }() // the rig asks for the error
		time.Sleep(2 * time.Second)
		require.Greater(t, follower.Status().Term, term)
		lift()
	})
}

func TestImagesThatDoNotGetToTheArchiveAreAProblem(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive)
		lift := r.hangArchive("/images/")
		r.tradeAndSnapshot(1)
		r.awaitProblem("far behind")
		lift()
		r.awaitArchived()
	})
}

func TestAMemberThatHasTrimmedEventsLeavesTheArchiveToThoseThatHaveThem(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, func(id cluster.MemberID) string { return []string{1: "", archivePath, archivePath}[id] })
		r.trade(1)
		r.awaitArchived()
		r.failArchive(errUnmounted)
		r.trade(60)
		time.Sleep(20 * time.Second)
		r.location = sharedArchive
		r.Restart(1)
		r.haveFirstLead()
		// The others come to it later.
		r.Stop(2, 3)
		r.Restart(2, 3)
		r.haveFirstLead()
		r.failArchive(nil)
		r.awaitArchived()
		r.requireEverything(archivePath)
	})
}

func TestTheMemberWithTheLongestLogBeginsTheArchiveEvenAfterAnOutage(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, func(id cluster.MemberID) string { return []string{1: "", archivePath, archivePath}[id] })
		r.failArchive(errUnmounted)
		r.haveFirstLead()
		moments := r.tradeAndSnapshot(4)
		r.await("member 1 trims its log", func() bool { return r.Node(1).Status().FirstPosition > 1 })
		r.location = sharedArchive
		r.Restart(1)
		time.Sleep(20 * time.Second)
		r.Restart(2)
		r.Sync()
		r.Restart(3)
		r.haveFirstLead()
		r.failArchive(nil)
		r.awaitArchived()
		r.requireEverything(archivePath, moments...)
	})
}

func TestAMemberThatHasSkippedWhatItsOwnArchiveNeedsSaysSo(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, func(id cluster.MemberID) string { return []string{1: "/mnt/1", "/mnt/2", "/mnt/3"}[id] })
		r.trade(1)
		r.awaitArchived()
		r.Stop(3)
		moments := r.tradeAndSnapshot(4)
		r.awaitArchived()
		r.awaitTrimmed()
		r.Restart(3)
		r.await("it says so", func() bool { return strings.Contains(r.Node(3).Status().Archive.Problem, "ends before its own log") })
		r.requireEverything("/mnt/1", moments...)
		r.requireMoments("/mnt/3", moment{count: 1})
	})
}

func TestAMemberThatStartedBeforeTheVolumeWasMountedGoesOverToTheRealArchive(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		// Member 3 has an archive of its own under the name that the real one is about to get.
		r := startArchiveRig(t, func(id cluster.MemberID) string { return []string{1: "/mnt/real", "/mnt/real", archivePath}[id] })
		moments := r.tradeAndSnapshot(1)
		r.awaitArchived()
		r.Stop(r.Members()...)
		require.NoError(t, r.disk.RemoveAll(archivePath))
		require.NoError(t, r.disk.Rename("/mnt/real", archivePath))
		r.location = sharedArchive
		r.Restart(r.Members()...)
		moments = slices.Concat(moments, r.tradeAndSnapshot(1))
		r.awaitArchived()
		r.requireEverything(archivePath, moments...)
	})
}
