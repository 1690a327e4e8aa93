package archive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const testPath = "/archive"

// beganAt is an incarnation that was drawn at a second.
func beganAt(second int64) lockstep.Incarnation {
	return lockstep.Incarnation(second*1000)<<ids.IncarnationRandomBits | 1
}

func begin(t *testing.T, files vfs.FS, history lockstep.History) (*History, error) {
	a, err := Connect(files, testPath)
	require.NoError(t, err)
	if err := a.Admit(t.Context(), "demo", history); err != nil {
		return nil, err
	}
	if err := a.Begin(t.Context(), Origin{History: history, Cluster: "demo"}, ImageSource{}); err != nil {
		return nil, err
	}
	return a.History(t.Context(), history.Incarnation)
}

// add appends a segment of one batch, whose time is a second.
func add(t *testing.T, h *History, second int64) error {
	b := batch.Batch{Term: 1, Number: h.End.To.NextBatch, Time: second * 1e9}
	if b.Number == 0 {
		b.Leadership = &batch.NewLeadershipTerm{Leader: 1, AppVersion: 1, Limits: batch.WithDefaults(lockstep.Limits{})}
	}
	entry := control.Entry{Term: 1, Data: new(batch.Encoder).Encode(&b)}
	to, err := h.End.To.After(entry, new(batch.Batch))
	require.NoError(t, err)
	builder := builders.Get().(*Builder)
	defer builders.Put(builder)
	builder.Reset()
	builder.AddEntry(entry)
	return h.Append(t.Context(), Segment{To: to, Until: to.Time}, builder)
}

var builders = sync.Pool{New: func() any { return new(Builder) }}

func open(t *testing.T, files vfs.FS, location string) *Archive {
	a, err := Open(t.Context(), files, location, "demo")
	require.NoError(t, err)
	return a
}

func TestAPowerCutLeavesAllThatWasWrittenAndNothingHalfDone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	disk := testkit.NewDisk()
	var written lockstep.Position
	check := func(op testkit.DiskOp) error {
		for _, after := range []*testkit.Disk{disk.Synced(), disk.AfterPowerCut(false, random)} {
			h, err := begin(t, after.Mount(nil), lockstep.History{Incarnation: beganAt(1)})
			require.NoError(t, err, "before %s %s", op.Name, op.Path)
			require.GreaterOrEqual(t, h.End.To.Position, written)
			require.NoError(t, add(t, new(*h), 10))
			reports, err := open(t, after.Mount(nil), testPath).Verify(t.Context())
			require.NoError(t, err)
			require.Empty(t, reports[0].Damage)
		}
		return nil
	}
	h, err := begin(t, disk.Mount(check), lockstep.History{Incarnation: beganAt(1)})
	require.NoError(t, err)
	for second := range int64(2) {
		require.NoError(t, add(t, h, second+1))
		written++
	}
	require.NoError(t, check(testkit.DiskOp{}))
}

func TestTheSecondWriterOfASegmentFollowsTheFirst(t *testing.T) {
	first, err := begin(t, vfs.NewMem(), lockstep.History{Incarnation: beganAt(1)})
	require.NoError(t, err)
	second := new(*first)
	require.NoError(t, add(t, first, 1))
	require.ErrorIs(t, add(t, second, 2), fs.ErrExist)
	next, found, err := second.Next(t.Context())
	require.NoError(t, err)
	assert.True(t, found)
	assert.Equal(t, first.End, next)
}

// countingFS counts what a bucket would charge for.
type countingFS struct {
	vfs.FS
	lists, opens *int
}

func (c countingFS) List(dir string) ([]string, error) {
	*c.lists++
	return c.FS.List(dir)
}

func (c countingFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	*c.opens++
	return c.FS.Open(name, options...)
}

func TestAMomentAmongThousandsOfSegmentsTakesFewRequests(t *testing.T) {
	files := vfs.NewMem()
	h, err := begin(t, files, lockstep.History{Incarnation: beganAt(1)})
	require.NoError(t, err)
	for second := range int64(2*folderSegments + 5) {
		require.NoError(t, add(t, h, second+1))
	}
	for _, second := range []int64{1, folderSegments - 1, folderSegments, 2*folderSegments + 5} {
		var lists, opens int
		at := time.Unix(second, 5)
		h, err := open(t, countingFS{files, &lists, &opens}, testPath).Choose(t.Context(), at)
		require.NoError(t, err)
		point, err := h.Locate(t.Context(), 0, at)
		require.NoError(t, err)
		assert.EqualValues(t, second, point.Position)
		assert.LessOrEqual(t, lists, 4)
		assert.LessOrEqual(t, opens, 17)
	}
}

func TestHistoriesThatWentOnSideBySideMustBeNamed(t *testing.T) {
	files := vfs.NewMem()
	parent, err := begin(t, files, lockstep.History{Incarnation: beganAt(10)})
	require.NoError(t, err)
	clone, err := begin(t, files, lockstep.History{Incarnation: beganAt(20), Parent: parent.Incarnation, After: 1})
	require.NoError(t, err)
	require.NoError(t, errors.Join(add(t, parent, 10), add(t, clone, 10), add(t, clone, 40), add(t, parent, 30)))

	a := open(t, files, testPath)
	for _, at := range []time.Time{{}, time.Unix(25, 0), time.Unix(35, 0)} {
		_, err = a.Choose(t.Context(), at)
		require.ErrorContains(t, err, fmt.Sprintf("side by side, %016x and %016x", parent.Incarnation, clone.Incarnation))
	}
	h, err := a.Choose(t.Context(), time.Unix(15, 0))
	require.NoError(t, err)
	assert.Equal(t, parent.Incarnation, h.Incarnation)
	h, err = open(t, files, parent.String()).Choose(t.Context(), time.Time{})
	require.NoError(t, err)
	assert.Equal(t, parent.Incarnation, h.Incarnation)
	cuts, err := open(t, files, parent.String()).PlanPrune(t.Context(), time.Unix(50, 0))
	require.NoError(t, err)
	assert.Empty(t, cuts, "the parent has not been succeeded")
}

func TestAnImageThatFailsOnItsWayIsNotStored(t *testing.T) {
	h, err := begin(t, vfs.NewMem(), lockstep.History{Incarnation: beganAt(1)})
	require.NoError(t, err)
	rotten := errors.New("the image does not match its digest")
	for _, size := range []int64{10, smallImageBytes + 1} {
		err := h.AddImage(t.Context(), ImageSource{BackupImage: lockstep.BackupImage{Position: 1, Bytes: size}, Copy: func(to io.Writer) error {
			_, err := to.Write(make([]byte, size))
			return errors.Join(err, rotten)
		}})
		require.ErrorIs(t, err, rotten)
		found, err := h.HasImage(t.Context(), 1)
		require.NoError(t, err)
		assert.False(t, found)
	}
}
