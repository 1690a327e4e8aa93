package cluster_test

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const (
	repairText     = "repairs itself from the other members"
	repairWaitText = "their repair waits"
	restartText    = "starts again to repair it"
	noLeaderText   = "no leader answers"
)

// liveFiles leaves out those that are set aside.
func (r *damageRig) liveFiles(id cluster.MemberID, dir, suffix string) []string {
	return slices.DeleteFunc(r.filesOf(id, suffix), func(path string) bool {
		return !r.inDir(path, id, dir) || strings.Contains(path, "/damaged-")
	})
}

func (r *damageRig) keptFiles(id cluster.MemberID) []string {
	return slices.DeleteFunc(r.filesOf(id, ""), func(path string) bool { return !strings.Contains(path, "/damaged-") })
}

// rotLogEnd damages the first frame of the segment that is being written, and returns that file.
func (r *damageRig) rotLogEnd(id cluster.MemberID) string {
	segments := slices.DeleteFunc(r.liveFiles(id, "log", ".seg"), func(path string) bool {
		return !r.hasFrame(path)
	})
	path := slices.Max(segments)
	flipBitAt(70)(r, path)
	return path
}

// hasFrame is false for a standby, even one that is made of a used file. A frame starts with its file's salt.
func (r *damageRig) hasFrame(segment string) bool {
	content := r.read(r.disk, segment)
	return string(content[16:24]) == string(content[64:72])
}

func (r *damageRig) rotStore(id cluster.MemberID) {
	for _, path := range r.liveFiles(id, "store", "") {
		if name := filepath.Base(path); name == "records" || strings.HasPrefix(name, "MANIFEST") {
			flipBitAt(10)(r, path)
		}
	}
}

func (r *damageRig) rotStreams(id cluster.MemberID, offset int) {
	tables := r.liveFiles(id, "streams", ".sst")
	require.NotEmpty(r.t, tables)
	for _, path := range tables {
		flipBitAt(offset)(r, path)
	}
}

func (r *damageRig) replicaOf(id cluster.MemberID) uint64 {
	r.t.Helper()
	membership, err := client.Members(r.ctx, r.ClientConfig())
	require.NoError(r.t, err)
	for _, m := range membership.Members {
		if m.ID == id && !m.Invited {
			return m.Replica
		}
	}
	return 0
}

// awaitWhole waits until a member votes and has all the events, and requires the same state of all that run.
func (r *damageRig) awaitWhole(id cluster.MemberID) {
	r.t.Helper()
	r.await("the member is whole", func() bool {
		require.NoError(r.t, r.Node(id).Err())
		s := r.Node(id).Status()
		return s.Ready && s.Role != client.NonVoter && s.StreamHoles == 0
	})
	r.snapshot()
}

// requireEventsOn reads the six events of giveHistory from one member.
func (r *damageRig) requireEventsOn(id cluster.MemberID) {
	r.t.Helper()
	config := r.ClientConfig()
	address, dial := r.Node(id).Status().Address, config.Dial
	config.Addresses, config.Shared = []string{address}, nil
	config.Dial = func(ctx context.Context, to string) (net.Conn, error) {
		if to != address {
			return nil, syscall.ECONNREFUSED
		}
		return dial(ctx, to)
	}
	events, err := client.Subscribe(r.ctx, config, "s", client.Cursor{})
	require.NoError(r.t, err)
	defer events.Close()
	for number := range 6 {
		e, err := events.Receive(r.ctx)
		require.NoError(r.t, err)
		require.Equal(r.t, fmt.Sprint(number+1), strings.TrimSpace(string(e.Payload)))
	}
}

// digestOfData covers the files that no start changes by itself.
func (r *damageRig) digestOfData(id cluster.MemberID) map[string][sha256.Size]byte {
	digests := map[string][sha256.Size]byte{}
	for _, path := range slices.Concat(r.filesOf(id, ".seg"), r.filesOf(id, ".image")) {
		digests[path] = sha256.Sum256(r.read(r.disk, path))
	}
	return digests
}

func (r *damageRig) describe(id cluster.MemberID) string {
	r.t.Helper()
	mark, err := cluster.Describe(rigTB{r.t, r.rig}.Context(), r.Dir(id))
	require.NoError(r.t, err)
	return fmt.Sprint(mark.Errors, mark.Warnings)
}

// mountPoints has member 3's log, images and streams refuse to be renamed, and passes other operations to next.
func (r *damageRig) mountPoints(next func(errorfs.Op)) {
	r.beforeDisk(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpRename && filepath.Dir(op.Path) == r.Dir(3) && slices.Contains([]string{"log", "images", "streams"}, filepath.Base(op.Path)) {
			return &fs.PathError{Op: "rename", Path: op.Path, Err: syscall.EBUSY}
		}
		next(op)
		return nil
	})
}

func TestAMemberThatStartsOnDamagedFilesRepairsItself(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		r.giveHistory()
		r.Stop(r.Members()...)
		sound := r.disk

		for name, c := range map[string]struct {
			harm func()
			// kept is among the files that are set aside.
			kept        string
			sameReplica bool
		}{
			"a frame of the log":       {harm: func() { r.rotLogEnd(3) }, kept: ".seg"},
			"the end of the log":       {harm: func() { removeFile(r, r.rotLogEnd(3)) }, kept: ".seg"},
			"both copies of the store": {harm: func() { r.rotStore(3) }, kept: "records"},
			"every image and Raft's snapshot": {kept: ".seg", harm: func() {
				for _, path := range append(r.filesOf(3, ".image"), r.filesOf(3, ".gbsnap")...) {
					flipBitAt(-30)(r, path)
				}
			}},
			"the streams": {harm: func() { r.rotStreams(3, -3) }, kept: ".sst", sameReplica: true},
		} {
			t.Log("damaged:", name)
			r.disk = r.copyOfDisk(sound)
			c.harm()
			r.Restart(r.Members()...)
			r.awaitWhole(3)
			r.requireEventsOn(3)
			require.Contains(t, r.probes[3].journal(), "the last word")
			require.Equal(t, c.sameReplica, r.replicaOf(3) == 3, name)
			r.requireKinds(r.keptFiles(3), c.kept)
			require.Contains(t, r.describe(3), repairText)

			r.Stop(1)
			r.sayAlone("its vote counts")
			r.Stop(r.Members()...)
		}
	})
}

func TestARepairMovesNothingUntilTheOthersAreAHealthyMajority(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{configure: func(c *cluster.Config) { c.ElectionTimeout = time.Second }})
		r.sayAlone("before")
		r.Sync()
		r.Stop(r.Members()...)
		segment := r.rotLogEnd(3)
		backup := r.copyOfDisk(r.disk)
		r.rotLogEnd(2)
		before := []any{r.digestOfData(2), r.digestOfData(3)}

		r.Restart(1)
		second, third := r.Launch(2), r.Launch(3)
		r.await("it says what it waits for", func() bool { return r.logged(3, repairWaitText) > 0 })
		time.Sleep(2 * time.Second)
		require.Contains(t, r.describe(3), noLeaderText)
		require.ErrorContains(t, second(), noLeaderText)
		err := third()
		require.NotErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "it has waited for 30s")
		require.ErrorContains(t, err, segment)
		require.ErrorContains(t, err, noLeaderText)
		after := []any{r.digestOfData(2), r.digestOfData(3)}
		require.Equal(t, before, after)
		require.Zero(t, r.lines.Count(repairText))

		for range datadir.MaxRepairs { // a start that gives up is not counted
			r.deadline.Reset(testDeadline)
			require.ErrorContains(t, r.TryRestart(3), noLeaderText)
		}

		r.deadline.Reset(testDeadline)
		third = r.Launch(3)
		time.Sleep(5 * time.Second)
		r.replace(r.Dir(2), backup, r.Dir(2))
		r.Restart(2)
		require.NoError(t, third())
		r.awaitWhole(3)
		r.awaitEvent("before")
	})
}

func TestTwoDamagedMembersOfFiveRepairThemselves(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{nodes: 5, tls: true})
		r.sayAlone("before")
		r.Sync()
		r.Stop(4, 5)
		r.rotLogEnd(4)
		r.rotStore(5)
		fourth, fifth := r.Launch(4), r.Launch(5)
		require.NoError(t, fourth())
		require.NoError(t, fifth())
		r.awaitWhole(4)
		r.awaitWhole(5)
		r.awaitEvent("before")
	})
}

func TestADamagedDirectoryThatIsNotTheMembersOwnEvictsNobody(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		const spare = 4 // no member has this directory
		elsewhere := ""
		r := startDamageRig(t, rigOptions{configure: func(c *cluster.Config) { c.Dir = cmp.Or(elsewhere, c.Dir) }})
		// startOnCopy starts a second node with a member's id, on a damaged copy of a directory.
		startOnCopy := func(id cluster.MemberID, disk vfs.FS, of cluster.MemberID, harm func(cluster.MemberID)) error {
			r.replace(r.Dir(spare), disk, r.Dir(of))
			harm(spare)
			elsewhere = r.Dir(spare)
			defer func() { elsewhere = "" }()
			return r.Launch(id)()
		}
		rotLog := func(id cluster.MemberID) { r.rotLogEnd(id) }
		r.sayAlone("before")
		r.Sync()
		older := r.copyOfDisk(r.disk)
		for _, id := range r.Members() {
			r.Restart(id)
			r.awaitReady(id)
		}
		r.sayAlone("after")
		r.Sync()
		leader, follower, present := r.Leader(), r.follower(), r.copyOfDisk(r.disk)

		for _, id := range []cluster.MemberID{leader, follower} {
			require.ErrorContains(t, startOnCopy(id, present, id, r.rotStore), "running on another copy")
			require.ErrorContains(t, startOnCopy(id, present, id, rotLog), "running on another copy")
		}
		r.Stop(follower)
		elsewhere = r.Dir(spare)
		require.ErrorContains(t, r.TryRestart(follower), "running on another copy", "the copy remembers")
		require.ErrorContains(t, startOnCopy(follower, older, follower, rotLog), "it is an older copy")
		require.ErrorContains(t, startOnCopy(follower, older, follower, r.rotStore), "it is an older copy")
		require.ErrorContains(t, startOnCopy(follower, older, follower, func(id cluster.MemberID) {
			r.rotStore(id)
			removeFile(r, filepath.Join(r.Dir(id), "store", "acks"))
		}), "nothing else shows that it is not an older copy")
		require.ErrorContains(t, startOnCopy(follower, present, leader, rotLog), "belongs to member")
		require.ErrorContains(t, startOnCopy(follower, present, leader, r.rotStore), "by another data directory")
		require.ErrorContains(t, startOnCopy(follower, present, follower, func(id cluster.MemberID) {
			r.rotStore(id)
			r.write(filepath.Join(r.Dir(id), "diverged", "finding.json"), nil)
		}), "it has also diverged")
		require.ErrorContains(t, startOnCopy(follower, present, follower, func(id cluster.MemberID) {
			for _, path := range r.liveFiles(id, "log", "") {
				removeFile(r, path)
			}
		}), stepReplace, "its disk may only be unmounted")

		for _, id := range r.Members() {
			require.EqualValues(t, id, r.replicaOf(id))
		}
		require.NoError(t, client.RemoveMember(r.ctx, r.ClientConfig(), client.MemberChange{ID: follower}))
		require.ErrorContains(t, startOnCopy(follower, present, follower, rotLog), "the cluster has no member")
		require.Zero(t, r.replicaOf(follower))
		require.Empty(t, r.keptFiles(spare))
		require.Zero(t, r.lines.Count(repairText))
	})
}

func TestAnErrorOfTheDiskIsNoDamage(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		r.giveHistory()
		r.Stop(3)
		for _, dir := range []string{"log", "store", "streams"} {
			r.beforeDisk(func(op errorfs.Op) error {
				if (op.Kind == errorfs.OpFileRead || op.Kind == errorfs.OpFileReadAt) && r.inDir(op.Path, 3, dir) {
					return errDiskFailed
				}
				return nil
			})
			require.ErrorContains(t, r.TryRestart(3), stepStartAgain, dir)
		}
		r.onDisk.Store(nil)
		r.Restart(3)
		r.awaitWhole(3)
		require.Zero(t, r.lines.Count(repairText))
	})
}

func TestRepairsAreBoundedUntilAnOperatorReplacesTheMember(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		r.Sync()
		rotAndStart := func() error {
			r.Stop(3)
			r.rotLogEnd(3)
			return r.TryRestart(3)
		}
		for range 3 {
			require.NoError(t, rotAndStart())
			r.awaitWhole(3)
			records := slices.DeleteFunc(r.keptFiles(3), func(path string) bool { return filepath.Base(path) != "records" })
			require.Len(t, records, 1, "only the latest damaged files are kept")
		}
		err := rotAndStart()
		require.ErrorContains(t, err, "repaired 3 times within 30 days")
		require.ErrorContains(t, err, stepReplace)

		r.Replace(3)
		require.NoError(t, rotAndStart())
		r.awaitWhole(3)
	})
}

func TestAPowerCutAtAnyStepOfARepairLeavesADirectoryThatGoesOnWithIt(t *testing.T) {
	t.Parallel()
	for name, mounted := range map[string]bool{"one disk": false, "mount points": true} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startDamageRig(t, rigOptions{})
				onDisk := func(do func(errorfs.Op)) {
					if mounted {
						r.mountPoints(do)
					} else {
						r.beforeDisk(func(op errorfs.Op) error { do(op); return nil })
					}
				}
				r.sayAlone("publish s 6 100")
				r.snapshot()
				r.Stop(3)
				segment := filepath.Base(r.rotLogEnd(3))

				// Member 3 alone loses its power, at any write from its first record of the repair to its first run of Raft.
				type cut struct {
					before      string
					own, others vfs.FS
				}
				var mu sync.Mutex
				var cuts []cut
				begun, ended, disk := false, false, r.disk.(*vfs.MemFS)
				onDisk(func(op errorfs.Op) {
					if op.Kind.ReadOrWrite() != errorfs.OpIsWrite || !r.inDir(op.Path, 3, "") {
						return
					}
					mu.Lock()
					defer mu.Unlock()
					begun = begun || r.inDir(op.Path, 3, "repairs")
					ended = ended || (begun && r.inDir(op.Path, 3, "raft") && op.Kind == errorfs.OpMkdirAll)
					if begun && !ended && (!r.inDir(op.Path, 3, "store") || r.random.IntN(8) == 0) {
						own := disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * r.random.IntN(3), RNG: r.random})
						cuts = append(cuts, cut{fmt.Sprint("operation ", op.Kind, " on ", op.Path), own, r.copyOfDisk(disk)})
					}
				})
				r.Restart(3)
				onDisk(func(errorfs.Op) {})
				r.awaitWhole(3)
				require.Greater(t, len(cuts), 30)

				// One run tries a sample, spread over the whole repair.
				const samples = 6
				for i := range samples {
					c := cuts[(i*len(cuts)+r.random.IntN(len(cuts)))/samples]
					t.Log("the power fails before", c.before)
					r.Stop(r.Members()...)
					r.deadline.Reset(testDeadline)
					r.disk = c.others
					r.replace(r.Dir(3), c.own, r.Dir(3))
					require.Error(t, cluster.Format(rigTB{t, r.rig}.Context(), r.configs[3]))
					started := r.Launch(3)
					time.Sleep(time.Second) // it waits for the others
					r.Restart(1, 2)
					require.NoError(t, started())
					r.awaitWhole(3)
					r.requireEventsOn(3)
					r.requireKinds(r.keptFiles(3), segment)
					require.NotEqualValues(t, 3, r.replicaOf(3))
				}
			})
		})
	}
}

func TestALeaderThatMeetsDamageInItsLogRepairsItselfAndIsNotDone(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{nodes: 5})
		r.Stop(5)
		r.fill()
		r.Restart(r.others(5)...) // so that the entries are in no cache
		leader, position := r.Leader(), r.Sync()
		node := r.Node(leader)
		segment := r.liveFiles(leader, "log", ".seg")[1]
		for offset := 1000; offset < 9000; offset += 250 {
			flipBitAt(offset)(r, segment)
		}

		r.Restart(5)
		require.NoError(t, r.Node(5).WaitApplied(r.ctx, position))
		r.awaitLogged(leader, restartText)
		r.sayAlone("meanwhile")
		require.NoError(t, node.WaitApplied(r.ctx, r.act(client.Resume)))
		r.awaitWhole(leader)
		require.NotEqualValues(t, leader, r.replicaOf(leader))
	})
}

func TestADamagedMemberThatHasMissedAnAcceptedLossWaitsForAnOperator(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		b := killBareMajority(t)
		b.zeroTail()
		b.startWithoutKeeper()
		_, err := client.AcceptLoss(b.ctx, b.ClientConfig(), nil)
		require.NoError(t, err)
		b.Sync()
		segment := b.rotLogEnd(b.keeper)
		before := b.digestOfData(b.keeper)
		requireRefusal := func() {
			t.Helper()
			err := b.TryRestart(b.keeper)
			require.ErrorContains(t, err, "has accepted a loss")
			require.ErrorContains(t, err, stepReplace)
			require.Equal(t, before, b.digestOfData(b.keeper))
		}
		requireRefusal()

		// The leader may be one that has joined since, and so has no record of the loss.
		joiner := b.Add()
		_, err = client.TransferLeader(b.ctx, b.ClientConfig(), joiner)
		require.NoError(t, err)
		requireRefusal()
		b.rotStore(b.keeper)
		requireRefusal()

		b.Replace(b.keeper)
		require.Empty(t, b.keptFiles(b.keeper))
		require.True(t, slices.ContainsFunc(b.filesOf(b.keeper, filepath.Base(segment)), func(path string) bool { return strings.Contains(path, "/replaced-") }))

		// A member that has taken part since is repaired as ever.
		b.Stop(b.absent)
		b.rotLogEnd(b.absent)
		b.Restart(b.absent)
		b.awaitWhole(b.absent)
	})
}

func TestADamagedVoterOfOneOrTwoStopsAtOnce(t *testing.T) {
	for _, nodes := range []int{1, 2} {
		t.Run(fmt.Sprint(nodes), func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				var seeds []string
				r := startDamageRig(t, rigOptions{nodes: nodes, configure: func(c *cluster.Config) { c.Seeds = seeds }})
				r.sayAlone("before")
				time.Sleep(time.Second) // the view is stored in the background
				seeds = r.ClientConfig().Addresses
				r.Stop(1)
				segment, begun := r.rotLogEnd(1), time.Now()
				err := r.TryRestart(1)
				require.ErrorContains(t, err, segment)
				require.ErrorContains(t, err, "at most two voters")
				require.Less(t, time.Since(begun), 5*time.Second)
			})
		})
	}
}

func TestAStartThatResumesARepairDoesNotWaitForEver(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		r.Stop(r.Members()...)
		layout := datadir.Layout{FS: r.disk, Root: r.Dir(3)}
		rebuild := &datadir.Rebuild{Cause: "a bad frame", Cluster: r.configs[3].Cluster}
		require.NoError(t, datadir.Repairs{Rebuild: rebuild}.Save(layout))
		require.NoError(t, datadir.SetAside(layout, r.configs[3].Logger))
		err := r.TryRestart(3)
		require.ErrorContains(t, err, rebuild.Cause)
		require.ErrorContains(t, err, "it has waited for 30s")
	})
}
