package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// bareMajority is a cluster that has been killed when only two members had the last, acknowledged, message.
type bareMajority struct {
	*damageRig
	session                *client.Session
	events                 *client.Subscription
	keeper, harmed, absent cluster.MemberID
	// earlier is the disk from before that message.
	earlier vfs.FS
}

const lastMessage = "publish s 1 7"

func killBareMajority(t *testing.T) *bareMajority {
	t.Helper()
	b := startBareMajority(t, rigOptions{joiners: 1})
	b.kill()
	return b
}

func startBareMajority(t *testing.T, o rigOptions) *bareMajority {
	t.Helper()
	b := &bareMajority{damageRig: startDamageRig(t, o)}
	b.session, b.keeper = b.Dial(), b.Leader()
	b.harmed, b.absent = b.others(b.keeper)[0], b.others(b.keeper)[1]
	b.say(b.session, "publish s 1 1")
	b.Sync()
	b.Stop(b.absent)
	b.earlier = b.copyOfDisk(b.disk)
	b.events = b.subscribe(b.via(b.keeper), client.Cursor{})
	b.say(b.session, lastMessage)
	b.expectEvents(b.events, 1, 2)
	b.expectEvents(b.subscribe(b.via(b.harmed), client.Cursor{}), 1, 2)
	return b
}

// spoilLog changes the harmed member's log from the last message on.
func (b *bareMajority) spoilLog(spoil func(rest []byte)) {
	for _, path := range b.filesOf(b.harmed, ".seg") {
		content := b.read(b.disk, path)
		if at := bytes.Index(content, []byte(lastMessage)); at >= 0 {
			spoil(content[at:])
			b.write(path, content)
			return
		}
	}
	b.t.Fatal("no segment has the message")
}

func (b *bareMajority) zeroTail() { b.spoilLog(func(rest []byte) { clear(rest) }) }

// startWithoutKeeper returns once the harmed member has long been unable to help elect a leader.
func (b *bareMajority) startWithoutKeeper() {
	b.t.Helper()
	b.Restart(b.absent, b.harmed)
	b.await("the harmed member says that it waits", func() bool {
		require.NotEqual(b.t, client.Leader, b.Node(b.absent).Status().Role)
		require.NotEqual(b.t, client.Leader, b.Node(b.harmed).Status().Role)
		return b.logged(b.harmed, fmt.Sprint("it waits for member ", b.keeper)) > 0
	})
	status := b.Node(b.harmed).Status()
	assert.True(b.t, status.InDoubt)
	assert.Contains(b.t, status.Waiting, fmt.Sprint("it waits for member ", b.keeper))
	assert.Contains(b.t, status.Waiting, "lockstep accept-loss")
}

func TestOneHarmedDiskLosesNoAcknowledgedMessage(t *testing.T) {
	for name, harm := range map[string]func(*bareMajority){
		"a flipped bit": func(b *bareMajority) {
			// A later write would show the damage for what it is, and the member would not start at all.
			b.spoilLog(func(rest []byte) { rest[0] ^= 1; clear(rest[len(lastMessage)+16:]) })
		},
		"a zeroed tail": (*bareMajority).zeroTail,
		"a zeroed tail, in a power cut that took the note of its acks": func(b *bareMajority) {
			b.zeroTail()
			removeFile(b.damageRig, filepath.Join(b.Dir(b.harmed), datadir.StoreDir, datadir.AcksFile))
		},
		"an older copy, after a reboot": func(b *bareMajority) {
			b.replace(b.Dir(b.harmed), b.earlier, b.Dir(b.harmed))
			b.reboots++
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				b := killBareMajority(t)
				harm(b)
				b.startWithoutKeeper()

				b.Restart(b.keeper)
				b.say(b.session, "publish s 1 1")
				b.expectEvents(b.events, 3, 3)
				b.requireJournal("init", "open 1", "publish s 1 1", lastMessage, "publish s 1 1")
				b.await("the doubt is over", func() bool { return !b.Node(b.harmed).Status().InDoubt })
				b.Stop(b.keeper)
				b.say(b.session, "its vote counts again")
			})
		})
	}
}

func TestAnyTwoMembersGoOnAfterAPlainCrash(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		b := killBareMajority(t)
		b.Restart(b.absent, b.harmed)
		b.say(b.session, "publish s 1 1")
		b.expectEvents(b.events, 3, 3)
	})
}

func TestAllMembersGoOnAfterAPowerCut(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startDamageRig(t, rigOptions{})
		s := r.Dial()
		r.say(s, "before")
		cut := r.disk.(*vfs.MemFS).CrashClone(vfs.CrashCloneCfg{})
		r.Stop(r.Members()...)
		r.disk = cut
		r.reboots++
		r.Restart(r.Members()...)
		r.say(s, "after")
		r.requireJournal("init", "open 1", "before", "after")
	})
}

func TestAnOperatorAcceptsALossAndWhoeverHadSeenMoreIsTold(t *testing.T) {
	for name, harm := range map[string]func(*bareMajority){
		"a zeroed tail, whose events are stored": (*bareMajority).zeroTail,
		"a copy from before some elections": func(b *bareMajority) {
			for range 3 {
				b.Restart(b.keeper, b.harmed)
				b.Sync()
			}
			b.kill()
			b.replace(b.Dir(b.harmed), b.earlier, b.Dir(b.harmed))
			b.reboots++
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				b := killBareMajority(t)
				harm(b)
				b.startWithoutKeeper()

				thoughtBetter := errors.New("no")
				_, err := client.AcceptLoss(b.ctx, b.ClientConfig(), func(client.Loss) error { return thoughtBetter })
				require.ErrorIs(t, err, thoughtBetter)
				require.True(t, b.Node(b.harmed).Status().InDoubt)
				loss, err := client.AcceptLoss(b.ctx, b.ClientConfig(), nil)
				require.NoError(t, err)
				assert.Equal(t, client.Loss{InDoubt: []cluster.MemberID{b.harmed}, Absent: []cluster.MemberID{b.keeper}}, loss)

				b.Leader()
				b.say(b.Dial(), "publish s 3 1", "publish s 1 1")
				b.requireForkIsTold()
				events := b.subscribe(b.via(b.harmed), client.Cursor{})
				assert.Len(t, b.expectEvents(events, 1, 2).Payload, 1)
				b.expectEvents(events, 3, 5)
				_, err = client.AcceptLoss(b.ctx, b.ClientConfig(), nil)
				require.ErrorIs(t, err, client.ErrDeclined)
			})
		})
	}
}

// A copy of the whole machine, with its memory, looks like a member that has only been paused.
func TestHistoriesThatForkUnseenAreNotSpliced(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		b := killBareMajority(t)
		b.replace(b.Dir(b.harmed), b.earlier, b.Dir(b.harmed))
		b.Restart(b.absent, b.harmed)
		b.say(b.Dial(), "publish s 3 1")
		b.requireForkIsTold()
	})
}

func (b *bareMajority) requireForkIsTold() {
	b.t.Helper()
	_, err := b.session.Receive(b.ctx)
	require.ErrorIs(b.t, err, client.ErrOtherIncarnation)
	_, err = b.events.Receive(b.ctx)
	require.ErrorIs(b.t, err, client.ErrOtherIncarnation)

	// The second time, it needs no peer to tell it.
	for range 2 {
		err = b.startAndFail(b.keeper)
		require.ErrorContains(b.t, err, "has forked from the cluster's")
		require.ErrorContains(b.t, err, stepReplace)
		b.Sync()
	}
	b.say(b.Dial(), "the others go on")
	assert.False(b.t, slices.ContainsFunc(b.probes[b.absent].journal(), func(event string) bool { return strings.Contains(event, lastMessage) }))
}

func TestACopyOfAMembersFilesIsInDoubt(t *testing.T) {
	t.Parallel()
	r := startDamageRig(t, rigOptions{realDisk: true})
	r.say(r.Dial(), "before")
	copied := r.follower()
	r.Stop(r.Members()...)
	aside := t.TempDir()
	r.replace(aside, r.disk, r.Dir(copied))
	r.replace(r.Dir(copied), r.disk, aside)
	r.Restart(copied)
	assert.Contains(t, r.Node(copied).Status().Waiting, "its files are a copy")
	r.Restart(r.others(copied)...)
	r.await("the doubt is over", func() bool { return !r.Node(copied).Status().InDoubt })
}

// Neither voter knows whether the promotion was committed, so their votes are safe only along with the third member's.
func TestAPowerCutDuringAPromotionNeedsTheNewVoterOrAnOperator(t *testing.T) {
	for name, returns := range map[string]bool{"it comes back": true, "it is gone": false} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startDamageRig(t, rigOptions{nodes: 2, joiners: 1})
				voters, follower := r.Members(), r.follower()
				third, g := r.AddNonVoter(), r.newGate()
				time.Sleep(time.Second)
				r.onSyncs("log", []cluster.MemberID{follower}, g.pass)
				ctx, cancel := context.WithCancel(r.ctx)
				var promoting sync.WaitGroup
				promoting.Go(func() { _ = client.PromoteMember(ctx, r.ClientConfig(), client.MemberChange{ID: third}) })
				r.await("the promotion is being stored", g.reached.Load)
				time.Sleep(20 * time.Millisecond)
				cut := r.copyOfDisk(r.disk)
				cancel()
				promoting.Wait()
				g.open()
				r.Stop(r.Members()...)
				r.disk = cut
				r.reboots++

				r.Restart(voters...)
				time.Sleep(5 * time.Second)
				waiting := ""
				for _, id := range voters {
					require.NotEqual(t, client.Leader, r.Node(id).Status().Role)
					waiting += r.Node(id).Status().Waiting
				}
				assert.Contains(t, waiting, fmt.Sprint("it waits for member ", third))
				if returns {
					r.Restart(third)
				} else {
					_, err := client.AcceptLoss(r.ctx, r.ClientConfig(), nil)
					require.NoError(t, err)
				}
				r.say(r.Dial(), "served")
			})
		})
	}
}
