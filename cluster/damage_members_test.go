package cluster_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const (
	wipedText   = "by another data directory"
	copyText    = "is an older copy"
	waitingText = "this data directory is new"
)

// knownToTwo commits a message while a follower is down, and returns the leader, the follower that has it, and the one that has not.
func (r *damageRig) knownToTwo() (leader, knowing, ignorant cluster.MemberID) {
	r.t.Helper()
	ignorant = r.follower()
	r.Stop(ignorant)
	r.sayAlone("known to two")
	leader = r.Leader()
	return leader, 6 - leader - ignorant, ignorant
}

func (r *damageRig) requireRefused(id cluster.MemberID, text string) {
	r.t.Helper()
	err := r.startAndFail(id)
	require.ErrorContains(r.t, err, text)
	require.ErrorContains(r.t, err, r.Dir(id))
	require.ErrorContains(r.t, err, stepReplace)
}

// formatApart gives the cluster a new life, with directories that do not know each other.
func (r *damageRig) formatApart() { r.wipe(r.Members()...) }

func TestAWipedMemberCannotHelpToElectOneThatLacksAMessage(t *testing.T) {
	t.Parallel()
	for name, apart := range map[string]bool{"formatted together": false, "formatted apart": true} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startDamageRig(t, rigOptions{})
				if apart {
					r.formatApart()
					r.Restart(r.Members()...)
					r.Sync()
				}
				leader, knowing, ignorant := r.knownToTwo()
				r.Stop(leader)
				r.wipe(knowing)

				// Alone, it cannot know that it is not simply new.
				r.Restart(knowing)
				r.await("it says what it waits for", func() bool { return r.logged(knowing, waitingText) > 0 })
				r.Restart(ignorant)
				require.ErrorContains(t, r.Wait(knowing), wipedText)
				r.requireRefused(knowing, wipedText)

				r.Restart(leader)
				r.awaitEvent("known to two")
				r.requireRefused(knowing, wipedText)
				r.sayAlone("the others carry on")
			})
		})
	}
}

func TestTwoWipedMembersOfThreeDoNotMakeAClusterOfTheirOwn(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		r.Stop(r.Members()...)
		r.wipe(1, 2)

		r.Restart(1, 2)
		r.await("they say what they wait for", func() bool {
			require.NotEqual(t, client.Leader, r.Node(1).Status().Role)
			require.NotEqual(t, client.Leader, r.Node(2).Status().Role)
			return r.logged(1, "of_members=[3]") > 0 && r.logged(2, "of_members=[3]") > 0
		})
		r.Restart(3)
		require.ErrorContains(t, r.Wait(1), wipedText)
		require.ErrorContains(t, r.Wait(2), wipedText)
	})
}

func TestAPeerThatMetOnlyTheWipedDirectoryStillTakesBackTheRealOne(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{nodes: 5})
		r.formatApart()
		r.Restart(1, 2, 3, 4)
		r.sayAlone("before")
		r.Sync()
		r.Stop(r.Members()...)
		unmounted := r.copyOfDisk(r.disk)

		r.wipe(1)
		r.Restart(5, 1)
		r.await("member 5 has recorded it", func() bool { return r.logged(1, "of_members=\"[2 3 4]\"") > 0 })
		r.Restart(2)
		require.ErrorContains(t, r.Wait(1), wipedText)

		r.replace(r.Dir(1), unmounted, r.Dir(1))
		r.Restart(1, 3)
		r.Sync()
		r.Stop(3)
		r.sayAlone("by members 1, 2 and 5")
		r.awaitEvent("before")
	})
}

func TestADirectoryFromAClusterOfTheSameNameStopsOnlyItself(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		r.sayAlone("in the other cluster")
		r.Stop(r.Members()...)
		other := r.copyOfDisk(r.disk)
		require.NoError(t, r.disk.RemoveAll(filepath.Dir(r.Dir(1))))
		require.NoError(t, cluster.Format(rigTB{t, r.rig}.Context(), r.configs[1], r.configs[2], r.configs[3]))
		r.replace(r.Dir(1), other, r.Dir(1))

		r.Restart(2, 3)
		require.ErrorContains(t, r.startAndFail(1), "comes from another cluster of the same name")
		r.sayAlone("in this one")
		require.NotContains(t, r.probes[2].journal(), "in the other cluster")
	})
}

func TestACopyFromBeforeTheLastStartIsRefusedByAnyPeerAndForGood(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		r.Stop(r.Members()...)
		backup := r.copyOfDisk(r.disk)
		r.Restart(r.Members()...)
		// Each of them leads or follows each other, and so has met it.
		for _, id := range r.Members() {
			r.Partition(id)
			r.Sync()
		}
		r.Heal()
		leader, knowing, ignorant := r.knownToTwo()
		r.Stop(leader, knowing)

		r.replace(r.Dir(knowing), backup, r.Dir(knowing))
		r.Restart(knowing, knowing, knowing, ignorant)
		require.ErrorContains(t, r.Wait(knowing), copyText)

		r.Stop(ignorant)
		require.ErrorContains(t, r.TryRestart(knowing), copyText)
		r.Restart(leader, ignorant)
		r.awaitEvent("known to two")
	})
}

func TestACopyFromTheSameRunIsNoticedByTheLeaderThatHasItsAcks(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		// The leader must outlast its follower's restart, however busy the machine.
		r := startDamageRig(t, rigOptions{configure: func(c *cluster.Config) { c.ElectionTimeout = time.Second }})
		r.Sync()
		backup, follower := r.copyOfDisk(r.disk), r.follower()
		r.sayAlone("acked")
		r.sayAlone("and acked")
		// This entry has the last record, so the leader has no other to send, which would let the copy catch up unnoticed.
		r.act(client.Resume)
		r.Sync()
		r.Stop(follower)

		r.replace(r.Dir(follower), backup, r.Dir(follower))
		r.requireRefused(follower, "has its ack for entry")
		require.ErrorContains(t, r.TryRestart(follower), copyText)
		r.sayAlone("the others carry on")
	})
}

func TestAnOlderCopyOfTheLogAloneIsRefusedAtTheStart(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		r.Sync()
		backup := r.copyOfDisk(r.disk)
		r.sayAlone("acked")
		r.Sync()
		r.Stop(r.Members()...)

		log := filepath.Join(r.Dir(1), "log")
		r.replace(log, backup, log)
		r.requireRefused(1, "older copy")
	})
}

func TestCopiesOfAllMembersFromOneStopCanBePutBackTogether(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		r.sayAlone("kept")
		r.Stop(r.Members()...)
		backup := r.copyOfDisk(r.disk)
		r.Restart(r.Members()...)
		r.sayAlone("lost")
		r.Stop(r.Members()...)

		r.disk = backup
		r.Restart(r.Members()...)
		r.awaitEvent("kept")
		r.snapshot()
	})
}

func TestAPowerCutWhileDirectoriesAreBeingRecordedIsSurvived(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		r.formatApart()
		collected := r.collectPowerCuts(new(load), func(path string) bool { return strings.Contains(path, "/store/") })
		r.Restart(r.Members()...)
		r.Sync()
		for _, cut := range collected() {
			t.Logf("the power fails before %s", cut.before)
			r.Stop(r.Members()...)
			r.disk = cut.disk
			r.Restart(r.Members()...)
			r.Sync()
		}
	})
}
