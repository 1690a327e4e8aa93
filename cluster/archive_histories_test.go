package cluster_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// twiceRestored is a stopped cluster that was restored to one moment twice, and so has a history and its two children.
type twiceRestored struct {
	*archiveRig
	// kept is that moment. dropped is a later one in each of the first two histories.
	kept    moment
	dropped [2]moment
	ids     [3]string
}

func restoreTwice(t *testing.T) twiceRestored {
	r := twiceRestored{archiveRig: startArchiveRig(t, sharedArchive, func(c *cluster.Config) { c.Streams.MaxBytes = 0 })}
	r.tradeAndSnapshot(1)
	r.kept = r.trade(1)
	for i := range r.ids {
		if i > 0 {
			r.restore(archivePath, cluster.RestoreOptions{Until: r.kept.time})
			r.orders = r.orders[:r.kept.count]
		}
		if m := r.trade(2); i < len(r.dropped) {
			r.dropped[i] = m
		}
		r.ids[i] = fmt.Sprintf("%016x", r.history().Incarnation)
	}
	r.Stop(r.Running()...)
	return r
}

func (r twiceRestored) folder(i int) string { return filepath.Join(archivePath, "histories", r.ids[i]) }

func TestAnExportFromTheArchiveNamesEveryHistoryThatHasDroppedEvents(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := restoreTwice(t)
		labels, warnings, err := r.export(archivePath, datadir.Export{})
		require.NoError(t, err)
		assert.Equal(t, r.orders, labels)
		require.Len(t, warnings, 2)
		assert.Contains(t, warnings[0], r.ids[0])
		assert.Contains(t, warnings[1], r.ids[1])
		_, warnings, err = r.export(archivePath, datadir.Export{From: time.Now().Add(time.Hour)})
		require.NoError(t, err)
		require.Len(t, warnings, 1)
		assert.Contains(t, warnings[0], "ends at")
	})
}

func TestAHistoryThatIsMissingFromTheArchiveIsDamageAndItsMomentsAreRefused(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := restoreTwice(t)
		require.NoError(t, r.disk.RemoveAll(r.folder(0)))
		assert.Contains(t, r.findDamage(), r.folder(0))
		_, err := r.countAt(archivePath, r.dropped[0].time)
		require.ErrorContains(t, err, r.ids[0])
		_, _, err = r.export(archivePath, datadir.Export{To: r.dropped[0].time})
		require.ErrorContains(t, err, r.ids[0])
		_, warnings, err := r.export(archivePath, datadir.Export{})
		require.NoError(t, err)
		assert.Contains(t, strings.Join(warnings, "\n"), r.ids[0])
		r.requireMoments(archivePath, r.dropped[1])
	})
}

func TestAHistoryLeavesTheArchiveOnlyByNameAndIfItsSuccessorIsSound(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := restoreTwice(t)
		now := time.Now()
		r.prune(archivePath, now)
		require.Len(t, r.requireSound(archivePath), 3)

		image := r.objects(filepath.Join(r.folder(2), "images"))[0]
		require.NoError(t, r.disk.Rename(image, "/image"))
		_, err := r.open(archivePath+"#"+r.ids[0]).PlanPrune(r.ctx, now)
		require.ErrorContains(t, err, image)
		require.NoError(t, r.disk.Rename("/image", image))

		for _, id := range r.ids {
			r.prune(archivePath+"#"+id, now)
		}
		require.Len(t, r.requireSound(archivePath), 1)
		r.requireEverything(archivePath)
	})
}

func TestDamageInTheArchiveLeavesEarlierMomentsAndOtherHistoriesReadable(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := restoreTwice(t)
		r.Restart(r.Members()...)
		var moments []moment
		for range 4 {
			moments = append(moments, r.trade(2))
			r.awaitArchived()
		}
		r.Stop(r.Running()...)
		segments := slices.Sorted(slices.Values(r.objects(filepath.Join(r.folder(2), "log"))))
		for _, path := range append(segments[len(segments)-2:], filepath.Join(r.folder(1), "origin")) {
			r.put(path, []byte("rot"))
			assert.Contains(t, r.findDamage(), path)
		}
		r.requireMoments(archivePath, r.dropped[0], moments[0])
		for _, at := range []time.Time{r.dropped[1].time, moments[3].time, {}} {
			_, err := r.countAt(archivePath, at)
			require.ErrorIs(t, err, cluster.ErrArchiveDamaged)
		}
		_, _, err := r.export(archivePath, datadir.Export{})
		require.ErrorIs(t, err, cluster.ErrArchiveDamaged)
		_, err = cluster.Restore(r.files(), archivePath, cluster.RestoreOptions{Nodes: r.fresh()})
		require.ErrorContains(t, err, "sound up to position")
		r.restore(archivePath, cluster.RestoreOptions{Until: moments[0].time})
		r.requireLiveEvent(moments[0].count)
	})
}
