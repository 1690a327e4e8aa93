package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// build is a recorder that notes where each message comes, and may be changed.
type build struct {
	*recorder
	at map[string]service.LogPosition
	// loud is a message that gets one more reply, and poison one that gets a panic.
	loud, poison string
	// trailer follows the snapshot.
	trailer     string
	snapshotErr error
	times       map[string]time.Time
}

func (b build) factory() service.ClusteredService {
	b.recorder, b.at, b.times = &recorder{probe: new(probe)}, map[string]service.LogPosition{}, map[string]time.Time{}
	return &b
}

func (b *build) OnSessionMessage(s *service.ClientSession, msg []byte) {
	b.at[string(msg)], b.times[string(msg)] = b.cluster.Position().Entry, b.cluster.Time()
	switch string(msg) {
	case b.loud:
		s.Offer(nil)
	case b.poison:
		panic("cannot handle it")
	}
	b.recorder.OnSessionMessage(s, msg)
}

func (b *build) OnTakeSnapshot(w io.Writer) error {
	err := b.recorder.OnTakeSnapshot(w)
	_, _ = io.WriteString(w, b.trailer)
	return errors.Join(err, b.snapshotErr)
}

// replay reads what a power cut would leave of the rig's disk, and fails the test at any attempt to write there.
func (r *rig) replay(o cluster.ReplayOptions, b build) (cluster.ReplayResult, *build, error) {
	env := environment.From(r.ctx)
	if mem, ok := r.disk.(*vfs.MemFS); ok {
		env.FS = errorfs.Wrap(mem.CrashClone(vfs.CrashCloneCfg{}), errorfs.InjectorFunc(func(op errorfs.Op) error {
			assert.Equal(r.t, errorfs.OpIsRead, op.Kind.ReadOrWrite(), "%v on %s", op.Kind, op.Path)
			return nil
		}))
	}
	result, err := cluster.Replay(environment.With(r.ctx, env), o, b.factory)
	replayed, _ := result.Service.(*build)
	return result, replayed, err
}

// awaitRecord waits until a member's disk has a report that covers a message.
func (r *rig) awaitRecord(id cluster.MemberID, message string) (result cluster.ReplayResult, b *build) {
	var seen client.Position
	r.await("a report covers "+message, func() bool {
		commit := r.Node(id).Status().CommitPosition
		if commit == seen {
			return false
		}
		var err error
		seen = commit
		result, b, err = r.replay(cluster.ReplayOptions{Dir: r.Dir(id)}, build{})
		require.NoError(r.t, err, "%v", result)
		return b.at[message] != 0 && result.Checked >= b.at[message]
	})
	return result, b
}

func TestAReplayMatchesTheBuildThatRanAndFindsWhereAnotherDiffers(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.say(s, "first", "publish trades 3 10", "countdown 2", "timer 1 1h")
		image := r.act(client.Snapshot)
		r.say(s, "second")
		r.advanceClock(time.Second)
		r.say(s, "third", "last")
		r.Sync()
		result, same := r.awaitRecord(1, "last")
		dir := cluster.ReplayOptions{Dir: r.Dir(1)}
		assert.Equal(t, r.probes[1].journal(), same.state.Journal)
		assert.Zero(t, result.From)
		assert.Empty(t, result.Warnings)
		require.Len(t, result.Images, 1)
		assert.Equal(t, image, result.Images[0].Position)

		result, _, err := r.replay(dir, build{loud: "third"})
		require.ErrorIs(t, err, cluster.ErrReplayDiffers)
		assert.Equal(t, &cluster.ReplayDifference{First: same.at["third"], Last: same.at["third"]}, result.Difference)
		assert.Equal(t, same.at["third"]-1, result.Checked)
		assert.GreaterOrEqual(t, result.To, same.at["last"])
		assert.Contains(t, result.String(), fmt.Sprintf("first DIFFERS at position %d.", same.at["third"]))

		saved := t.TempDir()
		result, _, err = r.replay(cluster.ReplayOptions{Dir: dir.Dir, SaveImages: saved}, build{trailer: "a trailer"})
		require.ErrorIs(t, err, cluster.ErrReplayDiffers)
		assert.Nil(t, result.Difference)
		written, err := os.ReadFile(result.Images[0].Saved)
		require.NoError(t, err)
		assert.Contains(t, string(written), "a trailer")

		result, _, err = r.replay(dir, build{snapshotErr: errors.New("not now")})
		require.ErrorIs(t, err, cluster.ErrReplayDiffers)
		assert.Contains(t, result.Images[0].Error, "not now")

		for name, o := range map[string]cluster.ReplayOptions{
			"to a position": {Dir: dir.Dir, To: same.at["second"]},
			"to a time":     {Dir: dir.Dir, Until: same.times["third"].Add(-1)},
			"from an image": {Dir: dir.Dir, From: image, To: same.at["second"]},
		} {
			result, b, err := r.replay(o, build{loud: "third"})
			require.NoError(t, err, name)
			assert.Equal(t, "second", b.state.Journal[len(b.state.Journal)-1], name)
			assert.Equal(t, o.From == 0, b.at["first"] != 0, name)
			assert.Equal(t, result.To, result.Checked, name)
			assert.Len(t, result.Images, 1, name)
		}
		for want, o := range map[string]cluster.ReplayOptions{
			"is not known to be committed": {Dir: dir.Dir, To: 1 << 40},
			"has no image at position":     {Dir: dir.Dir, From: image + 1},
			"position 1 is before the":     {Dir: dir.Dir, From: image, To: 1},
			"its cluster time is":          {Dir: dir.Dir, From: image, Until: time.Unix(1, 0)},
			"as a node's data directory":   {Dir: dir.Dir + "x"},
		} {
			_, _, err := r.replay(o, build{})
			assert.ErrorContains(t, err, want)
		}
	})
}

func TestAReplayCallsNoStretchAMatchThatHasNoRecord(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		s := r.Dial()
		for i := 0; ; i++ { // until the disk is copied before the next checkpoint
			message := fmt.Sprint("message ", i)
			r.say(s, message)
			result, b, err := r.replay(cluster.ReplayOptions{Dir: r.Dir(1)}, build{loud: message})
			require.Less(t, result.Checked, b.at[message])
			if err == nil {
				assert.Contains(t, result.String(), "Not checked")
				return
			}
			require.ErrorIs(t, err, cluster.ErrReplayDiffers)
		}
	})
}

func TestAReplayAppliesNothingThatIsNotKnownToBeCommitted(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		for i := 0; ; i++ {
			s, committed, stranded := r.Dial(), fmt.Sprint("committed ", i), fmt.Sprint("stranded ", i)
			r.say(s, committed)
			leader := r.Leader()
			written := r.strand(leader, r.others(leader), sendAndLeave(s, stranded))
			r.Stop(leader)
			result, b, err := r.replay(cluster.ReplayOptions{Dir: r.Dir(leader)}, build{})
			require.NoError(t, err)
			require.NotContains(t, b.state.Journal, stranded)
			if written && result.Last > result.To && b.at[committed] != 0 {
				assert.Contains(t, result.String(), "not known to be committed")
				return
			}
			r.Restart(r.Members()...)
		}
	})
}

func TestAReplayReachesThePanicThatStoppedTheNodeAndHonoursAQuarantine(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		p := startPoisoned(t, 1, 2, 3)
		sender := p.Dial()
		p.say(sender, "before")
		p.send(sender, "poison")
		nodes := []*cluster.Node{p.Node(1), p.Node(2), p.Node(3)}
		crash := p.crashAll()
		var dir cluster.ReplayOptions
		for i, node := range nodes {
			if _, crashed := errors.AsType[*service.PanicError](node.Err()); crashed {
				dir.Dir = p.Dir(cluster.MemberID(i + 1))
			}
		}
		result, _, err := p.replay(dir, build{poison: "poison"})
		require.ErrorAs(t, err, new(*service.PanicError))
		assert.Equal(t, &cluster.ReplayPanic{
			Position: crash.Position, Session: sender.ID(), Message: 2, Payload: []byte("poison"), Value: "cannot handle it",
		}, result.Panic)
		assert.Equal(t, crash.Position-1, result.To)

		_, err = p.quarantine(1, 2, 3)
		require.NoError(t, err)
		result, b, err := p.replay(dir, build{poison: "poison"})
		require.NoError(t, err)
		assert.GreaterOrEqual(t, result.To, crash.Position)
		assert.Contains(t, b.state.Journal, fmt.Sprintf("close %d: %v", sender.ID(), service.Quarantined))
	})
}

func TestAReplayHoldsADivergedMembersDirectoryAgainstTheMajority(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.IgnoreDivergence = true }})
		odd := r.follower()
		r.probes[odd].rebuilt.Store(true)
		r.say(r.Dial(), "publish trades 1 8")
		r.act(client.Snapshot)
		var seen client.Position
		r.await("the majority's record is on the odd member's disk", func() bool {
			commit := r.Node(odd).Status().CommitPosition
			if commit == seen {
				return false
			}
			seen = commit
			result, _, err := r.replay(cluster.ReplayOptions{Dir: r.Dir(odd)}, build{})
			warnings := strings.Join(result.Warnings, "\n")
			return err == nil && len(result.Images) == 1 && result.Images[0].Recorded == "" &&
				strings.Contains(warnings, fmt.Sprintf("member %d is outvoted on the images", odd))
		})
	})
}

func TestAReplayOfAMemberThatWasSentASnapshot(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s, late := r.Dial(), r.follower()
		r.Sync()
		had := r.Node(late).Status().CommitPosition
		r.Stop(late)
		r.await("the others' logs are trimmed", func() bool {
			r.say(s, strings.Repeat("x", 20<<10))
			r.snapshot()
			others := r.others(late)
			return min(r.Node(others[0]).Status().FirstPosition, r.Node(others[1]).Status().FirstPosition) > had+10
		})
		r.say(s, "after the image")
		r.Restart(late)
		r.say(s, "last")
		r.Sync()
		result, b := r.awaitRecord(late, "last")
		assert.Greater(t, result.From, had)
		assert.Empty(t, result.Warnings)
		assert.Equal(t, r.probes[late].journal(), b.state.Journal)
	})
}

// tree has every name under a directory, with its mode, time and content.
func tree(t *testing.T, dir string) map[string]string {
	found := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info os.FileInfo, err error) error {
		var content []byte
		if err == nil && !info.IsDir() {
			content, err = os.ReadFile(path)
		}
		if err == nil {
			found[path] = fmt.Sprint(info.Mode(), info.ModTime(), string(content))
		}
		return err
	}))
	return found
}

func TestAReplayOfATrimmedLogOnARealDiskChangesNothing(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigOptions{nodes: 1, realDisk: true})
	dir, s := cluster.ReplayOptions{Dir: r.Dir(1)}, r.Dial()
	r.await("the log is trimmed", func() bool {
		r.say(s, strings.Repeat("x", 20<<10))
		r.snapshot()
		_, err := os.Stat(filepath.Join(dir.Dir, "log", "0000000000000001.seg"))
		return err != nil
	})
	_, _, err := r.replay(dir, build{})
	require.ErrorContains(t, err, "a node is running on it")

	r.act(client.Shutdown)
	require.NoError(t, r.Wait(1))
	r.Restart(1)
	r.say(s, "after the shutdown")
	r.Stop(1)
	before := tree(t, dir.Dir)

	result, b, err := r.replay(dir, build{})
	require.NoError(t, err)
	assert.Equal(t, r.probes[1].journal(), b.state.Journal)
	require.GreaterOrEqual(t, len(result.Images), 2)
	assert.Equal(t, result.From, result.Images[0].Position)

	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(filepath.Join(dir.Dir, "images"), link))
	for _, inside := range []string{dir.Dir, filepath.Join(dir.Dir, "a", "b"), filepath.Join(link, "c")} {
		_, _, err = r.replay(cluster.ReplayOptions{Dir: dir.Dir, SaveImages: inside}, build{trailer: "x"})
		assert.ErrorContains(t, err, "a replay changes nothing")
	}
	ctx, cancel := context.WithCancel(r.ctx)
	_, err = cluster.Replay(ctx, dir, func() service.ClusteredService {
		assert.ErrorContains(t, r.TryRestart(1), "is locked")
		cancel()
		return build{}.factory()
	})
	require.ErrorIs(t, err, context.Canceled)
	cancel()
	require.Equal(t, before, tree(t, dir.Dir))

	require.NoError(t, os.WriteFile(result.Images[0].Recorded, []byte("damaged"), 0o600))
	require.NoError(t, os.Remove(filepath.Join(dir.Dir, "store", "records")))
	before = tree(t, dir.Dir)
	damaged, b, err := r.replay(dir, build{})
	require.NoError(t, err)
	assert.Equal(t, result.Images[1].Position, damaged.From)
	assert.Equal(t, r.probes[1].journal(), b.state.Journal)
	assert.Len(t, damaged.Warnings, 2)
	require.Equal(t, before, tree(t, dir.Dir))
}
