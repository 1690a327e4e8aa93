package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// powerCutsTried is how many of the possible moments one run of a test recovers from.
const powerCutsTried = 6

// powerCut is what the disks would hold had all lost power just before an operation.
type powerCut struct {
	disk         *vfs.MemFS
	before       string
	acknowledged int
}

// collectPowerCuts samples the writes that match, until the returned function is called.
func (r *rig) collectPowerCuts(l *load, match func(path string) bool) func() []powerCut {
	seed := rand.Uint64()
	r.t.Logf("seed %d", seed)
	random, disk := rand.New(rand.NewPCG(seed, 0)), r.disk.(*vfs.MemFS)
	var mu sync.Mutex
	var cuts []powerCut
	seen := 0
	r.beforeDisk(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() != errorfs.OpIsWrite || !match(op.Path) {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		seen++
		if len(cuts) < powerCutsTried {
			cuts = append(cuts, powerCut{})
		}
		slot := seen - 1
		if seen > powerCutsTried {
			slot = random.IntN(seen)
		}
		if slot < len(cuts) {
			cuts[slot] = powerCut{before: fmt.Sprintf("operation %d on %s", op.Kind, op.Path), acknowledged: int(l.received.Load())}
			cuts[slot].disk = disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * random.IntN(3), RNG: random})
		}
		return nil
	})
	return func() []powerCut {
		r.onDisk.Store(nil)
		mu.Lock()
		defer mu.Unlock()
		require.Len(r.t, cuts, powerCutsTried)
		return append([]powerCut(nil), cuts...)
	}
}

func (r *rig) requireRecovery(l *load, cuts []powerCut) {
	r.t.Helper()
	for _, cut := range cuts {
		r.t.Logf("the power fails before %s", cut.before)
		r.Stop(r.Members()...)
		r.disk = cut.disk
		r.Restart(r.Members()...)
		r.snapshot()
		require.GreaterOrEqual(r.t, r.probes[1].loads(l.session.ID()), cut.acknowledged)
		for _, id := range r.Members() {
			names, err := r.disk.List(r.disk.PathJoin(r.Dir(id), "images"))
			require.NoError(r.t, err)
			require.NotContains(r.t, strings.Join(names, " "), ".damaged", "an image was catalogued before it was durable")
		}
	}
}

func TestAPowerCutLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	for name, nodes := range map[string]int{"one node": 1, "three nodes": 3} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startRig(t, rigOptions{nodes: nodes})
				l := r.startLoad()
				l.advance()
				collected := r.collectPowerCuts(l, func(string) bool { return true })
				for range 5 {
					l.advance()
				}
				cuts := collected()
				l.finish()
				r.requireRecovery(l, cuts)
			})
		})
	}
}

func isOfSnapshots(path string) bool {
	return !strings.Contains(path, "/log/") || strings.Contains(path, "tail")
}

func TestAPowerCutAroundSnapshotsLosesNothingAcknowledged(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.SnapshotBytes = 32 << 10 }})
		l := r.startLoad()
		collected := r.collectPowerCuts(l, isOfSnapshots)
		mark := r.Sync()
		for _, id := range r.Members() {
			r.await("the log is trimmed", func() bool { return r.Node(id).Status().FirstPosition > mark })
		}
		cuts := collected()
		l.finish()
		r.requireRecovery(l, cuts)
	})
}

func TestAPowerCutAroundAnInstallLosesNothingAcknowledged(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		r.snapshot()
		behind := r.leaveBehind()
		l := r.startLoad()
		l.advance()

		collected := r.collectPowerCuts(l, func(path string) bool { return r.inDir(path, behind, "") && isOfSnapshots(path) })
		r.Heal()
		r.await("the follower has a new service", func() bool { return r.probes[behind].instances.Load() > 1 })
		cuts := collected()
		l.finish()
		r.requireRecovery(l, cuts)
	})
}

var errDiskFailed = errors.New("the disk has failed")

// failWrites has every write in one of a member's directories fail.
func (r *rig) failWrites(id cluster.MemberID, dir string) {
	r.beforeDisk(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && r.inDir(op.Path, id, dir) {
			return errDiskFailed
		}
		return nil
	})
}

func TestAFailedLogWriteStopsTheNodeAndNoOther(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		l := r.startLoad()
		for _, choose := range []func() cluster.MemberID{r.Leader, r.follower} {
			l.advance()
			victim := choose()
			r.failWrites(victim, "log")
			require.ErrorIs(t, r.Wait(victim), errDiskFailed)
			l.advance()

			r.onDisk.Store(nil)
			r.Restart(victim)
		}
		l.finish()
		r.snapshot()
	})
}

func TestALoneNodeNeverAnswersWhatItFailedToWrite(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		s := r.Dial()
		r.failWrites(1, "log")

		r.send(s, "unwritten")
		require.ErrorIs(t, r.Wait(1), errDiskFailed)
		require.NotContains(t, r.probes[1].everHandled(), "unwritten")

		r.onDisk.Store(nil)
		r.Restart(1)
		r.expect(s, "unwritten")
		r.requireJournal("init", "open 1", "unwritten")
	})
}

func TestAFailedImageWriteIsReportedAndTheNodeGoesOn(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		s := r.Dial()
		r.failWrites(1, "images")

		_, err := client.Snapshot(r.ctx, r.ClientConfig())
		require.ErrorContains(t, err, errDiskFailed.Error())
		r.say(s, "after")

		r.onDisk.Store(nil)
		r.requireJournal("init", "open 1", "after")
	})
}

// failNth fails the nth change to Raft's directory, and reports whether that has come.
func (r *rig) failNth(id cluster.MemberID, n int64) func() bool {
	var count atomic.Int64
	r.beforeDisk(func(op errorfs.Op) error {
		changes := op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpFileClose
		if changes && r.inDir(op.Path, id, "raft") && count.Add(1) == n {
			return errDiskFailed
		}
		return nil
	})
	return func() bool { return count.Load() >= n }
}

func TestAFailureAtAnyStepOfRaftsSnapshotCausesNoPanicAndNoLoss(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		s := r.Dial()
		r.trimPast(r.Sync(), 1)
		const moreThanItsSteps = 30
		for n := range int64(moreThanItsSteps) {
			failed := r.failNth(1, n+1)
			// Snapshots are asked for until the failure, which may leave nobody to answer.
			ctx, withdraw := context.WithCancel(r.ctx)
			var asking sync.WaitGroup
			asking.Go(func() {
				for ctx.Err() == nil {
					_, _ = client.Snapshot(ctx, r.ClientConfig())
				}
			})
			r.await("the disk has failed", failed)
			withdraw()
			asking.Wait()

			_ = r.Node(1).Close()
			if err := r.Wait(1); err != nil {
				require.ErrorIs(t, err, errDiskFailed)
			}
			r.Restart(1)
			r.say(s, fmt.Sprint("after a failure at step ", n+1))
		}
		r.trimPast(r.Sync(), 1)
	})
}

func TestAFailureToStoreTheLeadersSnapshotStopsTheNodeAndNoOther(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		behind := r.leaveBehind()
		r.failNth(behind, 3)

		r.Heal()
		require.ErrorContains(t, r.Wait(behind), errDiskFailed.Error())

		r.Restart(behind)
		r.snapshot()
	})
}

func TestAPowerCutDuringTheFirstStartIsSurvived(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		r.Stop(1)
		// Dragonboat writes these in place, so a power cut can leave them empty.
		for _, name := range []string{"dragonboat.ds", "NODEHOST.ID"} {
			path := r.disk.PathJoin(r.Dir(1), "raft", name)
			require.NoError(t, r.disk.Remove(path))
			file, err := r.disk.Create(path, vfs.WriteCategoryUnspecified)
			require.NoError(t, err)
			require.NoError(t, file.Close())
		}

		r.Restart(1)
		r.say(r.Dial(), "started")
	})
}
