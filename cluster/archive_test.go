package cluster_test

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

var errUnmounted = errors.New("the archive's volume has gone")

func TestTheArchiveHasEverythingThroughFailoversAndNewMembers(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive)
		moments := r.tradeAndSnapshot(1)

		// The deposed leader and its successor both write.
		r.trade(5)
		r.Partition(r.Leader())
		moments = append(moments, r.tradeAndSnapshot(3)...)
		time.Sleep(10 * time.Second)
		r.Heal()

		// This member needs a snapshot when it returns.
		absent := r.Leader()
		r.Stop(absent)
		moments = append(moments, r.tradeAndSnapshot(4)...)
		r.awaitTrimmed()
		r.Restart(absent)
		for _, id := range r.Members() {
			moments = append(moments, r.tradeAndSnapshot(1)...)
			r.Replace(id)
		}

		last, begun := r.trade(3), time.Now()
		r.awaitArchived()
		assert.Less(t, time.Since(begun), 4*time.Second, "in simulated time")
		r.requireEverything(archivePath, append(moments, last)...)

		// A clean stop leaves nothing out.
		r.trade(3)
		r.Stop(r.Running()...)
		r.requireEverything(archivePath)
		result, err := cluster.Replay(r.files(), cluster.ReplayOptions{Dir: archivePath}, newOrderCounter)
		require.NoError(t, err)
		assert.Zero(t, result.From)
		assert.Greater(t, result.Checked, result.To-5)
		assert.GreaterOrEqual(t, len(result.Images), len(moments))

		labels, _, err := r.export(archivePath, datadir.Export{From: moments[2].time, To: moments[5].time})
		require.NoError(t, err)
		assert.Equal(t, r.orders[moments[2].count:moments[5].count], labels)
		labels, _, err = r.export(archivePath, datadir.Export{Stream: "first", From: last.time})
		require.NoError(t, err, "it was only quiet")
		assert.Empty(t, labels)
		_, _, err = r.export(archivePath, datadir.Export{Stream: "Orders"})
		require.ErrorIs(t, err, datadir.ErrNoStream)

		_, err = r.countAt(archivePath, time.Now().Add(time.Hour))
		require.ErrorContains(t, err, "the record ends at")
		_, err = r.countAt(archivePath, moments[0].time.Add(-time.Hour))
		require.ErrorContains(t, err, "had not begun")
	})
}

func TestAMomentIsReadFromOneImageAndTheLogAfterIt(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive)
		var moments []moment
		for range 8 {
			moments = append(moments, r.tradeAndSnapshot(1)...)
			r.awaitArchived()
		}
		r.Stop(r.Running()...)
		var mu sync.Mutex
		images := map[string]bool{}
		r.beforeDisk(func(op errorfs.Op) error {
			mu.Lock()
			defer mu.Unlock()
			if op.Kind == errorfs.OpOpen && strings.Contains(op.Path, "/images/") {
				images[op.Path] = true
			}
			return nil
		})
		// Nor does it need the oldest segment.
		require.NoError(t, r.disk.Remove(slices.Min(r.objects(filepath.Join(filepath.Dir(r.origin()), "log")))))
		r.requireMoments(archivePath, moments[5])
		assert.Len(t, images, 1)
	})
}

func (r *archiveRig) origin() string {
	objects := r.objects(archivePath)
	return objects[slices.IndexFunc(objects, func(path string) bool { return filepath.Base(path) == "origin" })]
}

func TestNothingIsTrimmedWhileTheArchiveIsDown(t *testing.T) {
	if testing.Short() {
		t.Skip("it simulates minutes")
	}
	testkit.RunSimulated(t, func(t *testing.T) {
		metrics := prometheus.NewRegistry()
		r := startArchiveRig(t, sharedArchive, func(c *cluster.Config) { c.Metrics = metrics })
		membersDown := func() (sum float64) {
			families, err := metrics.Gather()
			require.NoError(t, err)
			for _, family := range families {
				for _, m := range family.GetMetric() {
					if family.GetName() == "lockstep_archive_down" {
						sum += m.GetGauge().GetValue()
					}
				}
			}
			return sum
		}
		r.deadline.Reset(10 * time.Minute)
		first := r.tradeAndSnapshot(3)[0]
		r.awaitArchived()
		r.awaitTrimmed()
		assert.Zero(t, membersDown())

		r.failArchive(errUnmounted)
		r.awaitProblem("cannot write to its archive")
		assert.InDelta(t, 3, membersDown(), 0)
		r.requireNoTrimming()
		assert.Greater(t, r.Node(1).Status().Archive.Lag, 4*time.Second)
		r.Restart(r.Members()...)
		r.requireNoTrimming()

		// No member that saw the outage begin is left by its end.
		for _, id := range r.Members() {
			r.Stop(id)
			r.tradeAndSnapshot(3)
			time.Sleep(35 * time.Second)
			r.Restart(id)
			r.Sync()
		}
		for _, id := range r.Members() {
			r.Replace(id)
		}
		last := r.trade(5)
		held := r.Node(1).Status().FirstPosition
		r.failArchive(nil)
		r.awaitArchived()
		r.await("the log is trimmed again", func() bool { return r.Node(1).Status().FirstPosition > held })
		assert.Zero(t, membersDown())
		r.requireEverything(archivePath, first, last)
	})
}

// logSizedDisks gives each member a disk that only its log fills.
type logSizedDisks struct {
	vfs.FS
	bytes int64
}

func (d logSizedDisks) GetDiskUsage(path string) (vfs.DiskUsage, error) {
	free, dir := d.bytes, filepath.Join(filepath.Dir(path), datadir.LogDir)
	names, _ := d.List(dir)
	for _, name := range names {
		if info, err := d.Stat(filepath.Join(dir, name)); err == nil {
			free -= info.Size()
		}
	}
	return vfs.DiskUsage{AvailBytes: uint64(max(free, 0)), TotalBytes: 1 << 40}, nil
}

func TestADiskThatFillsWhileTheArchiveIsDownPausesTheClusterUntilItIsBack(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive, func(c *cluster.Config) { c.MinFreeBytes, c.SnapshotBytes = 2<<20, 64<<10 })
		r.Stop(r.Members()...)
		r.disk = logSizedDisks{r.disk, 3 << 20}
		r.Restart(r.Members()...)
		r.failArchive(errUnmounted)

		s := r.Dial()
		for !r.Node(r.Running()[0]).Status().Suspended && !r.Node(2).Status().Suspended && !r.Node(3).Status().Suspended {
			require.Less(t, len(r.orders), 200, "the disk should be full")
			r.orders = append(r.orders, fmt.Sprint(len(r.orders)+1))
			_, err := s.Send(r.ctx, []byte(r.orders[len(r.orders)-1]+strings.Repeat(" ", 16<<10)))
			require.NoError(t, err)
			time.Sleep(50 * time.Millisecond)
		}
		time.Sleep(10 * time.Second)
		for _, id := range r.Members() {
			require.NoError(t, r.Node(id).Err())
			require.EqualValues(t, 1, r.Node(id).Status().FirstPosition)
		}

		r.failArchive(nil)
		r.awaitTrimmed()
		require.NoError(t, s.Close(r.ctx))
		r.trade(1)
		r.awaitArchived()
		r.requireEverything(archivePath)
	})
}

func TestAnArchiveThatIsEmptiedIsNotBegunAgain(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive)
		first := r.trade(5)
		r.awaitArchived()
		require.NoError(t, r.disk.Rename(archivePath, "/mnt/elsewhere"))
		r.requireNoTrimming()
		r.awaitProblem("emptied or swapped")
		r.Restart(r.Members()...)
		r.awaitProblem("emptied or swapped")
		r.requireNoTrimming()
		assert.False(t, archive.Exists(r.disk, archivePath))

		require.NoError(t, r.disk.Rename("/mnt/elsewhere", archivePath))
		r.awaitArchived()
		r.awaitTrimmed()
		r.requireEverything(archivePath, first)
	})
}

func TestAMemberCanBeReplacedThoughTheArchiveHasNeverWorked(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive)
		r.failArchive(errUnmounted)
		moments := r.tradeAndSnapshot(3)
		for _, id := range r.Members() {
			r.Replace(id)
		}
		r.failArchive(nil)
		r.awaitArchived()
		r.requireEverything(archivePath, moments...)
	})
}

func TestAnArchiveThatHasMissedEntriesStaysAsItIsUntilANewOneIsGiven(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive)
		r.trade(5)
		use := func(location string) {
			r.location = func(cluster.MemberID) string { return location }
			r.Restart(r.Members()...)
		}
		use("")
		r.tradeAndSnapshot(4)
		r.awaitTrimmed()
		use(archivePath)
		r.awaitProblem("ends before its own log begins")
		r.requireNoTrimming()
		r.requireMoments(archivePath, moment{count: 5})

		use("/mnt/new")
		last := r.trade(1)
		r.awaitArchived()
		r.requireMoments("/mnt/new", last)
		assert.NotEmpty(t, r.requireSound("/mnt/new")[0].Losses)
		_, _, err := r.export("/mnt/new", datadir.Export{})
		gap, ok := errors.AsType[*datadir.GapError](err)
		require.True(t, ok, err)
		labels, _, err := r.export("/mnt/new", datadir.Export{After: gap.Oldest})
		require.NoError(t, err)
		assert.Equal(t, r.orders[gap.Oldest.Number:], labels)
	})
}

func TestAnArchiveThatIsTurnedOnLaterGetsAllTheEventsThatAreLeft(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves a few hundred megabytes")
	}
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, func(cluster.MemberID) string { return "" }, func(c *cluster.Config) { c.Streams.MaxBytes = 0 })
		// They do not fit in one segment.
		r.padding = 512 << 10
		early := r.trade(70)
		r.padding = 1 << 10
		r.tradeAndSnapshot(3)
		r.awaitTrimmed()
		r.location = sharedArchive
		for _, id := range r.Members() {
			r.Restart(id)
			r.trade(2)
		}
		last := r.trade(2)
		r.awaitArchived()
		r.requireEverything(archivePath, last)
		_, err := r.countAt(archivePath, early.time)
		require.ErrorContains(t, err, "reaches back only to")
	})
}

func TestMembersThatShareNoArchiveEachFillTheirOwn(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		own := func(id cluster.MemberID) string { return []string{1: "", "/mnt/2", "/mnt/3"}[id] }
		r := startArchiveRig(t, own, func(c *cluster.Config) { c.PreferredLeader = 1 })
		r.await("the member without an archive leads", func() bool { return r.Leader() == 1 })
		moments := r.tradeAndSnapshot(4)
		r.awaitArchived()
		r.awaitTrimmed()
		r.requireEverything("/mnt/2", moments...)
		r.requireEverything("/mnt/3", moments...)
	})
}

func TestARestoredClusterCarriesOnInTheSameArchive(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive, func(c *cluster.Config) { c.Streams.MaxBytes = 0 })
		moments := r.tradeAndSnapshot(5)
		kept, dropped := moments[2], moments[4]
		old, oldOrders := r.Node(1).Status().History.Incarnation, slices.Clone(r.orders)
		report := r.restore(archivePath, cluster.RestoreOptions{Until: kept.time})
		assert.Contains(t, report.Warnings[0], "the archive goes on")
		r.orders = r.orders[:kept.count]
		r.requireLiveEvent(1)
		r.requireLiveEvent(kept.count)

		later := r.tradeAndSnapshot(3)
		r.awaitArchived()
		// Each moment is answered by the history that the cluster was in.
		r.requireEverything(archivePath, moments[0], dropped, later[0], later[2])
		histories := r.requireSound(archivePath)
		require.Len(t, histories, 2)
		assert.Equal(t, old, histories[1].Parent)
		_, warnings, err := r.export(archivePath, datadir.Export{})
		require.NoError(t, err)
		oldLocation := fmt.Sprintf("%s#%016x", archivePath, old)
		require.Len(t, warnings, 1)
		assert.Contains(t, warnings[0], oldLocation)
		labels, _, err := r.export(oldLocation, datadir.Export{})
		require.NoError(t, err)
		assert.Equal(t, oldOrders, labels)

		// The next restore takes the newest history, and no more events than its nodes keep.
		nodes := r.fresh()
		for i := range nodes {
			nodes[i].Streams.MaxAge = time.Second
		}
		_, err = cluster.Restore(r.files(), archivePath, cluster.RestoreOptions{Nodes: nodes})
		require.NoError(t, err)
		r.Restart(r.Members()...)
		last := r.trade(3)
		r.requireLiveEvent(later[2].count)
		r.awaitArchived()
		assert.NotEmpty(t, r.requireSound(archivePath)[2].Losses)
		r.requireEverything(archivePath, last)
	})
}

func (r *archiveRig) prune(location string, before time.Time) []archive.Cut {
	r.t.Helper()
	a := r.open(location)
	cuts, err := a.PlanPrune(r.ctx, before)
	require.NoError(r.t, err)
	_, err = a.Prune(r.ctx, cuts)
	require.NoError(r.t, err)
	return cuts
}

func TestPruningLeavesTheRestReadableAndTheClusterArchiving(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive)
		r.trade(1)
		r.awaitArchived()
		// This member's last segment will have gone when it returns.
		r.Stop(3)
		var moments []moment
		for range 5 {
			moments = append(moments, r.tradeAndSnapshot(1)...)
			r.awaitArchived()
		}
		before := len(r.objects(archivePath))

		a, err := archive.Open(r.ctx, errorfs.Wrap(r.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpRemove && strings.Contains(op.Path, "/images/") {
				return errUnmounted
			}
			return nil
		})), archivePath, "")
		require.NoError(t, err)
		cuts, err := a.PlanPrune(r.ctx, moments[3].time)
		require.NoError(t, err)
		_, err = a.Prune(r.ctx, cuts)
		require.ErrorIs(t, err, errUnmounted)
		r.requireSound(archivePath)
		interrupted := len(r.objects(archivePath))
		assert.Empty(t, r.prune(archivePath, moments[3].time))
		assert.Less(t, interrupted, before)
		assert.Len(t, r.objects(archivePath), interrupted-2, "two images were left to remove")

		r.Restart(3)
		last := r.trade(3)
		r.awaitArchived()
		r.requireSound(archivePath)
		r.requireMoments(archivePath, moments[3], last)
		_, err = r.countAt(archivePath, moments[1].time)
		require.ErrorContains(t, err, "reaches back only to")
		labels, _, err := r.export(archivePath, datadir.Export{From: moments[3].time})
		require.NoError(t, err)
		assert.Equal(t, r.orders[moments[3].count:], labels)
		for _, stream := range []string{"orders", "first"} {
			_, _, err = r.export(archivePath, datadir.Export{Stream: stream, From: moments[0].time.Add(-time.Minute)})
			require.ErrorContains(t, err, "trimmed or pruned")
		}

		r.restore(archivePath, cluster.RestoreOptions{})
		r.requireLiveEvent(len(r.orders))
	})
}

func TestDamageToAnyObjectIsNamedAndNeverGivesAWrongAnswer(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive)
		var moments []moment
		for range 3 {
			moments = append(moments, r.tradeAndSnapshot(1)...)
			r.awaitArchived()
		}
		r.Stop(r.Running()...)
		objects := r.objects(archivePath)
		for i, path := range objects {
			sound, err := disk.ReadFile(r.disk, path)
			require.NoError(t, err)
			other, err := disk.ReadFile(r.disk, objects[(i+1)%len(objects)])
			require.NoError(t, err)
			flipped := func(at int) []byte { return slices.Concat(sound[:at], []byte{^sound[at]}, sound[at+1:]) }
			for _, bad := range [][]byte{flipped(0), flipped(30), flipped(len(sound) * 3 / 4), flipped(len(sound) - 1), sound[:len(sound)-1], {}, other, nil} {
				r.put(path, bad)
				if bad == nil && strings.Contains(path, "/images/") {
					continue // the image before stands in for one that is missing
				} else if bad == nil {
					require.NoError(t, r.disk.Remove(path))
				}
				assert.Contains(t, r.findDamage(), path)
				if count, err := r.countAt(archivePath, time.Time{}); err == nil && bad != nil {
					require.Equal(t, len(r.orders), count)
				}
				for _, m := range moments[:2] {
					if count, err := r.countAt(archivePath, m.time); err == nil {
						require.Equal(t, m.count, count)
					} else {
						require.ErrorContains(t, err, path)
						require.ErrorIs(t, err, cluster.ErrArchiveDamaged)
					}
				}
			}
			r.put(path, sound)
		}
		r.requireEverything(archivePath, moments...)
	})
}

func (r *archiveRig) findDamage() string {
	a, err := archive.Open(r.ctx, r.disk, archivePath, "")
	if err != nil {
		return err.Error()
	}
	reports, err := a.Verify(r.ctx)
	require.NoError(r.t, err)
	var damage []string
	for _, report := range reports {
		damage = append(damage, report.Damage...)
	}
	return strings.Join(damage, "\n")
}

// put copies the data, since a file may change what it is given to write.
func (r *archiveRig) put(path string, data []byte) {
	require.NoError(r.t, disk.Replace(r.disk, path, func(w io.Writer) error { _, err := w.Write(slices.Clone(data)); return err }))
}

func TestAnotherClustersArchiveIsRefused(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive)
		r.trade(5)
		nodes, before := r.fresh(), r.objects(archivePath)

		_, err := cluster.AsOf(r.files(), cluster.PastOptions{Archive: archivePath, Cluster: "other"}, newOrderCounter)
		require.ErrorIs(t, err, cluster.ErrArchiveForeign)
		require.ErrorContains(t, err, nodes[0].Cluster)
		renamed := nodes[0]
		renamed.Cluster = "other"
		_, err = cluster.Restore(r.files(), archivePath, cluster.RestoreOptions{Nodes: []cluster.Config{renamed}})
		require.ErrorIs(t, err, cluster.ErrArchiveForeign)

		// This one has the same name and founders, and so the same cluster id.
		require.NoError(t, cluster.Format(r.files(), nodes...))
		r.Restart(r.Members()...)
		r.orders = nil
		r.awaitProblem("has another cluster's archive")
		r.requireNoTrimming()
		assert.ElementsMatch(t, before, r.objects(archivePath))
	})
}

func TestMembersThatArePutBackToOlderCopiesDoNotMixTheirEntriesIn(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive)
		r.trade(5)
		r.Stop(r.Members()...)
		copies := map[cluster.MemberID]string{}
		for _, id := range r.Members() {
			copies[id] = fmt.Sprint("/copies/", id)
			_, err := vfs.Clone(r.disk, r.disk, r.Dir(id), copies[id])
			require.NoError(t, err)
		}
		r.Restart(r.Members()...)
		r.trade(10)
		r.Stop(r.Members()...)
		orders := slices.Clone(r.orders)

		r.dirs, r.orders = copies, r.orders[:5]
		r.Restart(r.Members()...)
		r.requireNoTrimming()
		r.awaitProblem("entries are not its own")
		r.orders = orders
		r.requireEverything(archivePath)
	})
}

func TestAnAcceptedLossBeginsAHistoryBesideTheOldOneInTheArchive(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		b := startBareMajority(t, rigOptions{configure: func(c *cluster.Config) { c.Archive = archivePath }})
		r := &archiveRig{restoreRig: &restoreRig{rig: b.rig}}
		r.awaitArchived()
		old := r.history().Incarnation
		b.kill()
		b.zeroTail()
		b.startWithoutKeeper()
		_, err := client.AcceptLoss(b.ctx, b.ClientConfig(), nil)
		require.NoError(t, err)
		b.say(b.Dial(), "publish s 3 1")
		r.awaitArchived()

		assert.Len(t, r.requireSound(archivePath), 2)
		events, warnings, err := r.export(archivePath, datadir.Export{Stream: "s"})
		require.NoError(t, err)
		assert.Len(t, events, 4)
		assert.Len(t, warnings, 1)
		events, _, err = r.export(fmt.Sprintf("%s#%016x", archivePath, old), datadir.Export{Stream: "s"})
		require.NoError(t, err)
		assert.Len(t, events, 2, "with the one that was lost")
	})
}

func TestAReplayFromTheArchiveSkipsWhatWasQuarantined(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startArchiveRig(t, sharedArchive)
		r.trade(5)
		s := r.Dial()
		_, err := s.Send(r.ctx, []byte("poison"))
		require.NoError(t, err)
		var nodes []cluster.Config
		var stopped cluster.MemberID
		r.await("a member stops", func() bool {
			for _, id := range r.Members() {
				if r.Node(id).Err() != nil {
					stopped = id
				}
			}
			return stopped != 0
		})
		for _, id := range r.Members() {
			_ = r.Node(id).Close() // it has the panic, if the member got that far
			_ = r.Wait(id)
			nodes = append(nodes, r.configs[id])
		}
		s.Detach()
		_, err = cluster.Quarantine(r.files(), cluster.QuarantineRequest{Nodes: nodes, Client: r.ClientConfig(), Reason: "a test"})
		require.NoError(t, err)
		r.Restart(r.Members()...)
		last := r.trade(5)
		r.awaitArchived()
		r.requireEverything(archivePath, last)
		r.restore(archivePath, cluster.RestoreOptions{})
		r.requireLiveEvent(10)
	})
}

func TestABadArchiveSettingIsNamed(t *testing.T) {
	t.Parallel()
	for location, want := range map[string]string{
		"gs://user:secret@bucket":       "a directory, or a URL that starts with s3://",
		"s3://bucket":                   "cluster/bucket",
		"/mnt/archive#00c0ffee00c0ffee": "leave out #00c0ffee00c0ffee",
	} {
		_, err := cluster.Start(t.Context(), cluster.Config{Dir: t.TempDir(), Archive: location}, newOrderCounter)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}
