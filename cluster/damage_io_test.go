package cluster_test

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

var numbers = regexp.MustCompile(`[0-9a-fA-F]{6,}|[0-9]+`)

func isSync(op errorfs.Op) bool {
	return op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData || op.Kind == errorfs.OpFileSyncTo
}

// oneFault fails one operation, the nth of its kind, and counts the rest.
type oneFault struct {
	dir  string
	kind string
	n    int

	mu     sync.Mutex
	counts map[string]int
	struck bool
	// unsynced is the file whose sync failed, and syncedAgain says that a later one would have passed for it.
	unsynced    string
	syncedAgain bool
}

func (f *oneFault) before(op errorfs.Op) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	kind := fmt.Sprint("operation ", op.Kind, " on ", numbers.ReplaceAllString(strings.TrimPrefix(op.Path, f.dir), "N"))
	f.counts[kind]++
	if kind == f.kind && f.counts[kind] == f.n {
		f.struck = true
		if isSync(op) && regexp.MustCompile(`\.(seg|tmp|spare|partial|gbsnap|sst|log)$|MANIFEST`).MatchString(op.Path) {
			f.unsynced = op.Path
		}
		return errDiskFailed
	}
	switch {
	case op.Path != f.unsynced:
	case op.Kind == errorfs.OpCreate:
		f.unsynced = ""
	case isSync(op):
		f.syncedAgain = true
	}
	return nil
}

func (f *oneFault) hasStruck() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.struck
}

// work starts a lone node, has it roll over, snapshot and trim, and stops it. It returns the session that it
// used, how many of its messages were answered, and the node's failure.
func (r *damageRig) work(fault *oneFault) (session service.SessionID, answered int, err error) {
	r.beforeDisk(fault.before)
	defer r.onDisk.Store(nil)
	if err := r.TryRestart(1); err != nil {
		return 0, 0, err
	}
	node := r.Node(1)
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	go func() { <-node.Done(); cancel() }()
	if s, err := client.Dial(ctx, r.ClientConfig()); err == nil {
		session = s.ID()
		end := node.Status().CommitPosition
		for rounds := 0; ctx.Err() == nil && rounds < 2 && (node.Status().FirstPosition <= end || answered < 5); {
			if _, err := s.Call(ctx, fmt.Appendf(nil, "load %d %s", answered+1, strings.Repeat(".", 6000))); err == nil {
				answered++
			}
			_, _ = s.Call(ctx, []byte("publish other 1 1"))
			_, _ = client.Snapshot(ctx, r.ClientConfig())
			if fault.hasStruck() {
				rounds++
			}
		}
		_ = s.Close(ctx)
	}
	require.NoError(r.t, r.ctx.Err())
	return session, answered, r.stopAndTell(1)
}

// Every kind of operation on every kind of file fails in turn, reads too, and then the power is cut.
func TestAnyOneFailedOperationLosesNothingAndAFailedSyncIsNeverRepeated(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{nodes: 1})
		r.giveHistory()
		r.Stop(1)
		sound := r.disk.(*vfs.MemFS).CrashClone(vfs.CrashCloneCfg{})
		census := &oneFault{dir: r.Dir(1), counts: map[string]int{}}
		_, _, err := r.work(census)
		require.NoError(t, err)

		struck, tried := 0, 0
		for _, kind := range slices.Sorted(maps.Keys(census.counts)) {
			isOfSync := strings.HasPrefix(kind, fmt.Sprint("operation ", errorfs.OpFileSync, " ")) || strings.HasPrefix(kind, fmt.Sprint("operation ", errorfs.OpFileSyncData, " "))
			// One run tries every sync, and a sample of the rest.
			if !isOfSync && r.random.IntN(4) > 0 {
				continue
			}
			fault := &oneFault{dir: r.Dir(1), kind: kind, n: 1 + r.random.IntN(census.counts[kind]), counts: map[string]int{}}
			t.Logf("number %d of %s fails", fault.n, kind)
			r.disk = r.copyOfDisk(sound)
			session, answered, err := r.work(fault)
			if err != nil {
				require.True(t, fault.hasStruck(), "%v", err)
				require.ErrorContains(t, err, r.Dir(1))
				require.ErrorContains(t, err, "start the node again")
			}
			require.False(t, fault.syncedAgain)
			tried++
			if fault.hasStruck() {
				struck++
			}

			r.disk = r.disk.(*vfs.MemFS).CrashClone(vfs.CrashCloneCfg{})
			r.Restart(1)
			r.requireEventsOrAStop(false)
			r.Sync()
			require.Contains(t, r.probes[1].journal(), "the last word")
			require.GreaterOrEqual(t, r.probes[1].loads(session), answered)
			r.Stop(1)
		}
		require.Greater(t, struck, tried/2)
	})
}

func TestAFailedWriteOfAnInstallLeavesTheSnapshotBeforeIt(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		r.trimPast(r.Sync(), r.Members()...)
		behind := r.leaveBehind()
		var receiving sync.Once
		received := make(chan struct{})
		r.beforeDisk(func(op errorfs.Op) error {
			if r.inDir(op.Path, behind, "raft") && strings.Contains(op.Path, ".gbsnap.tmp") {
				receiving.Do(func() { close(received) })
			}
			select {
			case <-received:
				if op.Kind == errorfs.OpFileWriteAt && r.inDir(op.Path, behind, "log") {
					return errDiskFailed
				}
			default:
			}
			return nil
		})

		r.Heal()
		err := r.Wait(behind)
		require.ErrorIs(t, err, errDiskFailed)
		require.ErrorContains(t, err, stepStartAgain)

		r.onDisk.Store(nil)
		r.Restart(behind)
		r.snapshot()
		require.Zero(t, r.logged(behind, remadeText))
	})
}
