package cluster_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// A read that waits for the second voter as that is removed stays unconfirmed for the rest of the term.
func TestANonVoterHearsFromALeaderThatHasReadsWaiting(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 2})
		standby, leader := r.AddNonVoter(), r.Leader()
		ctx, stop := context.WithCancel(r.ctx)
		defer stop()
		var reading sync.WaitGroup
		var answers atomic.Int64
		for range 32 {
			reader := r.reader(r.via(leader))
			reading.Go(func() {
				for ctx.Err() == nil {
					if _, err := reader.Query(ctx, []byte("s")); err == nil {
						answers.Add(1)
					}
				}
			})
		}
		r.await("queries flow", func() bool { return answers.Load() > 100 })
		r.Remove(3 - leader)
		stop()
		reading.Wait()

		for range 3 {
			r.Restart(standby)
			r.await("it is ready, though nothing is written", func() bool { return r.Node(standby).Status().Ready })
		}
	})
}

func TestAJoinerGivesNoEventsUpOnTheWordOfPastVoters(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{nodes: 1})
		r.say(r.Dial(), "publish s 20 10")
		r.Add()
		r.Add()
		require.NoError(t, r.change(client.ReplaceMember, client.MemberChange{ID: 1, NoWait: true}))
		require.ErrorIs(t, r.Wait(1), cluster.ErrRemoved)

		// It gets the snapshot, in which member 1 is the only voter, and nothing after that.
		var cut sync.Once
		r.beforeDisk(func(op errorfs.Op) error {
			if r.inDir(op.Path, 1, "raft") && strings.HasSuffix(op.Path, ".gbsnap") {
				cut.Do(func() { r.Partition(1) })
			}
			return nil
		})
		r.Restart(1)
		r.await("it misses events", func() bool { return r.Node(1).Status().StreamHoles > 0 })
		node := r.Node(1)
		assert.Never(t, func() bool { return node.Status().StreamHoles == 0 }, time.Second, 5*time.Millisecond)
		r.Heal()
		r.requireVoters(1, 2, 3)
		r.await("it has the streams' past", func() bool { return r.Node(1).Status().StreamHoles == 0 })
		r.Stop(2, 3)
		r.expectEvents(r.subscribe(r.via(1), client.Cursor{}), 1, 20)
	})
}

func TestASoundVoterIsNotReplacedWhileTooManyOthersAre(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		require.NoError(t, r.change(client.ReplaceMember, client.MemberChange{ID: 1, NoWait: true}))
		require.ErrorIs(t, r.Wait(1), cluster.ErrRemoved)
		err := r.change(client.ReplaceMember, client.MemberChange{ID: 2, NoWait: true})
		require.ErrorIs(t, err, client.ErrDeclined, "member 3 would hold the only copy")
		require.ErrorContains(t, err, "members [1] have yet to join")

		r.Restart(1)
		r.requireVoters(1, 2, 3)
		r.Replace(2)
	})
}

// The log and the streams may have disks of their own, and they are what a crash may leave while files are moved aside.
func TestAJoinerUsesNothingThatIsLeftOfAnEarlierDirectory(t *testing.T) {
	t.Parallel()
	for _, left := range []string{"log", "streams"} {
		t.Run(left, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startDamageRig(t, rigOptions{})
				r.say(r.Dial(), "publish s 20 10")
				id, published := r.follower(), r.Sync()
				r.await("it has let out the events", func() bool { return r.Node(id).Status().ConfirmedPosition >= published })
				r.Stop(id)
				kept := filepath.Join(r.Dir(id), left)
				before, files := r.copyOfDisk(r.disk), len(r.filesUnder(r.disk, kept))
				require.NoError(t, r.disk.RemoveAll(r.Dir(id)))
				r.replace(kept, before, kept)

				r.Replace(id)
				aside := slices.DeleteFunc(r.filesUnder(r.disk, r.Dir(id)), func(path string) bool {
					return !strings.Contains(path, "replaced-") || !strings.Contains(path, fmt.Sprint("/", left, "/"))
				})
				assert.Len(t, aside, files)
			})
		})
	}
}

func TestAReplacedNodeFindsMembersThatHaveMovedByItsConfig(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) {
			if len(c.Members) == 5 {
				c.Members = c.Members[2:]
				c.Members[1].ID, c.Members[2].ID = 1, 2
			}
		}})
		r.await("it knows where the others are", func() bool { return r.Node(3).View().Version > 0 && r.Node(3).Status().Ready })
		r.Restart(3)
		r.Sync()
		r.Stop(3)
		r.Reserve()
		r.Reserve()
		r.Restart(1, 2)
		require.NoError(t, r.change(client.ReplaceMember, client.MemberChange{ID: 3, NoWait: true}))
		r.Restart(3)
		r.await("it votes again", func() bool { return r.standings()[3] == client.StandingVoter && r.Node(3).Status().Ready })
	})
}
