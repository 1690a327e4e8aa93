package cluster_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// delegation is a cluster that takes an automatic snapshot at each grow. Its elections are slow, so
// that its leader stays one.
type delegation struct {
	*rig
	leader    cluster.MemberID
	followers []cluster.MemberID
	session   *client.Session
	// taken counts the calls of OnTakeSnapshot by member, and pauses those on a leader.
	taken  [4]atomic.Int64
	pauses atomic.Int64
}

func startDelegation(t *testing.T, onSnapshot func(d *delegation, id cluster.MemberID) error, configure ...func(*cluster.Config)) *delegation {
	d := &delegation{rig: startRig(t, rigOptions{configure: func(c *cluster.Config) {
		c.SnapshotBytes, c.ElectionTimeout, c.StallTimeout = 64<<10, 2*time.Second, time.Second
		for _, f := range configure {
			f(c)
		}
	}})}
	d.leader, d.session = d.Leader(), d.Dial()
	d.followers = d.others(d.leader)
	for _, id := range d.Members() {
		node := d.Node(id)
		d.probes[id].onSnapshot.Store(new(func() error {
			d.taken[id].Add(1)
			if node.Status().Role == client.Leader {
				d.pauses.Add(1)
			}
			return onSnapshot(d, id)
		}))
	}
	return d
}

func (d *delegation) grow() client.Position {
	before := d.Node(d.leader).Status().CommitPosition
	_, err := d.session.Call(d.ctx, []byte("load 0 "+strings.Repeat(".", 70<<10)))
	require.NoError(d.t, err)
	return before
}

func (d *delegation) awaitImages(after client.Position, members ...cluster.MemberID) {
	for _, id := range members {
		d.await("there is a new image", func() bool { return d.Node(id).Status().ImagePosition > after })
	}
}

func TestOneFollowerTakesTheAutomaticSnapshotAndTheOthersCopyIt(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		var hold atomic.Pointer[gate]
		d := startDelegation(t, func(*delegation, cluster.MemberID) error {
			hold.Load().pass()
			return nil
		})
		hold.Store(d.newGate())
		before := d.grow()
		d.await("the snapshot has begun", hold.Load().reached.Load)
		d.say(d.session, "trading goes on")

		hold.Load().open()
		d.awaitImages(before, d.Members()...)
		for _, id := range d.followers {
			assert.Equal(t, d.Node(d.leader).Status().ImageDigest, d.Node(id).Status().ImageDigest)
		}
		assert.EqualValues(t, 1, d.taken[1].Load()+d.taken[2].Load()+d.taken[3].Load())
		assert.Zero(t, d.pauses.Load())

		d.Restart(d.leader)
		fromImage, _ := d.probes[d.leader].sinceStart()
		assert.True(t, fromImage)
		d.requireJournal("init", "open 1", "trading goes on")
	})
}

func TestAnotherFollowerStandsInForOneThatGivesNoSnapshot(t *testing.T) {
	for name, disable := range map[string]func(*delegation, cluster.MemberID){
		"stopped": func(d *delegation, id cluster.MemberID) { d.Stop(id) },
		"hung":    func(d *delegation, id cluster.MemberID) { d.hang(id) },
		"failing": func(d *delegation, id cluster.MemberID) {
			d.probes[id].onSnapshot.Store(new(func() error { return errors.New("no") }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				d := startDelegation(t, func(*delegation, cluster.MemberID) error { return nil })
				disable(d, d.followers[0])
				for range 2 {
					d.awaitImages(d.grow(), d.leader, d.followers[1])
				}
				assert.Zero(t, d.pauses.Load())
			})
		})
	}
}

func TestTheLeaderTakesItsOwnSnapshotIfNoFollowerCan(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		d := startDelegation(t, func(d *delegation, id cluster.MemberID) error {
			if id != d.leader {
				return errors.New("no")
			}
			return nil
		})
		d.awaitImages(d.grow(), d.leader)
		assert.EqualValues(t, 1, d.taken[d.leader].Load())
	})
}

func patient(c *cluster.Config) { c.StallTimeout = time.Hour }

func TestTheLogDoesNotOutrunAFollowerThatIsPausedForASnapshot(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		const maxLag = 16 << 20
		var hold atomic.Pointer[gate]
		d := startDelegation(t, func(*delegation, cluster.MemberID) error {
			hold.Load().pass()
			return nil
		}, patient, func(c *cluster.Config) { c.MaxLagBytes = maxLag })
		hold.Store(d.newGate())
		before := d.grow()
		d.await("the snapshot has begun", hold.Load().reached.Load)

		// Being held back has no event to wait for. A slow machine can only end this loop early.
		message := []byte("load 0 " + strings.Repeat(".", 70<<10))
		for sent := 0; ; sent += len(message) {
			require.Less(t, sent, maxLag)
			ctx, cancel := context.WithTimeout(d.ctx, time.Second)
			_, err := d.session.Call(ctx, message)
			cancel()
			if err != nil {
				require.ErrorIs(t, err, client.ErrPending)
				break
			}
		}
		hold.Load().open()
		require.NoError(t, d.session.Flush(d.ctx))
		d.awaitImages(before, d.Members()...)
	})
}

func TestAFollowerThatLagsIsPassedOverForASnapshot(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		d := startDelegation(t, func(*delegation, cluster.MemberID) error { return nil }, patient)
		d.hang(d.followers[0])
		before := d.grow()
		d.await("the leader has an image", func() bool {
			d.grow()
			return d.Node(d.leader).Status().ImagePosition > before
		})
		assert.Zero(t, d.pauses.Load())
	})
}
