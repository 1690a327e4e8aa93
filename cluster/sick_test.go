package cluster_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func withDefaultElections(c *cluster.Config) { c.ElectionTimeout = 0 }

// onSyncs runs a function before each sync of a file in one directory of some members.
func (r *rig) onSyncs(dir string, members []cluster.MemberID, do func()) {
	r.beforeDisk(func(op errorfs.Op) error {
		isSync := op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
		for _, id := range members {
			if isSync && r.inDir(op.Path, id, dir) && !strings.HasSuffix(op.Path, dir) {
				do()
			}
		}
		return nil
	})
}

// timeReply is how long a message takes to be answered.
func (r *rig) timeReply(s *client.Session, text string) time.Duration {
	r.t.Helper()
	begun := time.Now()
	r.say(s, text)
	return time.Since(begun)
}

func (r *rig) keepSaying(s *client.Session, d time.Duration) {
	r.t.Helper()
	for until := time.Now().Add(d); time.Now().Before(until); time.Sleep(100 * time.Millisecond) {
		r.say(s, "x")
	}
}

func (r *rig) term() lockstep.Term { return r.Node(r.Leader()).Status().Term }

func TestClientsLeaveALeaderWhoseLogHangs(t *testing.T) {
	for name, cutOff := range map[string]bool{"and hears of its successor": false, "and is cut off from the other members": true} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startRig(t, rigOptions{configure: withDefaultElections})
				s, sick, g := r.Dial(), r.Leader(), r.newGate()
				r.Sync()
				r.onSyncs("log", []cluster.MemberID{sick}, g.pass)
				begun := time.Now()
				r.send(s, "first")
				r.await("the log hangs", g.reached.Load)
				if cutOff {
					r.Partition(sick)
				}
				r.expect(s, "first")
				r.say(s, "second")
				assert.Less(t, time.Since(begun), 2*time.Second)

				time.Sleep(time.Second)
				status := r.Node(sick).Status()
				assert.False(t, status.Ready)
				assert.Contains(t, status.Problem, "its log")

				g.open()
				r.Heal()
				r.awaitReady(sick)
				assert.Empty(t, r.Node(sick).Status().Problem)
				r.awaitEvent("second")
			})
		})
	}
}

func TestSessionsOutlastEveryLogHanging(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withDefaultElections})
		s, g := r.Dial(), r.newGate()
		r.Sync()
		r.onSyncs("log", r.Members(), g.pass)
		r.send(s, "held")
		time.Sleep(15 * time.Second)
		g.open()
		r.expect(s, "held")
		r.keepSaying(s, 5*time.Second)
		for _, event := range r.probes[r.Leader()].journal() {
			assert.NotContains(t, event, "disconnect")
		}
	})
}

func TestALeaderWithASlowLogHandsOverAndIsNotPreferredBack(t *testing.T) {
	for _, delay := range []time.Duration{20 * time.Millisecond, 80 * time.Millisecond, 200 * time.Millisecond} {
		t.Run(delay.String(), func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.ElectionTimeout, c.PreferredLeader = 0, 1 }})
				r.await("the preferred member leads", func() bool { return r.Leader() == 1 })
				s := r.Dial()
				var slow atomic.Int64
				slow.Store(int64(delay))
				r.onSyncs("log", []cluster.MemberID{1}, func() { time.Sleep(time.Duration(slow.Load())) })
				r.keepSaying(s, 6*time.Second)
				term := r.term()
				assert.NotEqualValues(t, 1, r.Leader())
				r.keepSaying(s, 15*time.Second)
				assert.Equal(t, term, r.term())
				assert.Less(t, r.timeReply(s, "quick"), delay)

				slow.Store(0)
				r.keepSaying(s, 15*time.Second)
				assert.EqualValues(t, 1, r.Leader())
			})
		})
	}
}

func TestTheLeadStaysWhenAllAreSlowAlike(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withDefaultElections})
		s, term := r.Dial(), r.term()
		var syncs atomic.Int64
		r.onSyncs("log", r.Members(), func() { time.Sleep(time.Duration(40+syncs.Add(1)*37%80) * time.Millisecond) })
		r.keepSaying(s, 20*time.Second)
		assert.Equal(t, term, r.term(), "slow disks")

		r.onSyncs("log", nil, nil)
		for id, p := range r.probes {
			extra := time.Duration(id) * 30 * time.Millisecond
			if id == r.Leader() {
				extra = 200 * time.Millisecond
			}
			p.onMessage.Store(new(func(string) { time.Sleep(3*time.Second + extra) }))
		}
		r.keepSaying(s, 15*time.Second)
		assert.Equal(t, term, r.term(), "slow hooks")
	})
}

// burden gives a member two minutes of work that the others have done.
func (r *rig) burden(s *client.Session, id cluster.MemberID) {
	var slow atomic.Bool
	slow.Store(true)
	r.t.Cleanup(func() { slow.Store(false) })
	r.probes[id].onMessage.Store(new(func(string) {
		if slow.Load() {
			time.Sleep(400 * time.Millisecond)
		}
	}))
	for range 300 {
		r.say(s, "x")
	}
}

func TestALeaderWhoseServiceTurnsSlowGivesWay(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withDefaultElections})
		s, slow := r.Dial(), r.Leader()
		time.Sleep(time.Second)
		r.probes[slow].onMessage.Store(new(func(string) { time.Sleep(100 * time.Millisecond) }))
		begun := time.Now()
		for range 50 {
			r.send(s, "x")
		}
		require.NoError(t, s.Flush(r.ctx))
		assert.Less(t, time.Since(begun), 2*time.Second)
		assert.NotEqual(t, slow, r.Leader())
	})
}

func TestAMemberThatIsBehindLetsAnotherWinTheElection(t *testing.T) {
	for name, lose := range map[string]func(*rig, cluster.MemberID){
		"the leader stops":      func(r *rig, id cluster.MemberID) { r.Stop(id) },
		"the leader is cut off": func(r *rig, id cluster.MemberID) { r.Partition(id) },
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startRig(t, rigOptions{configure: withDefaultElections})
				s, leader := r.Dial(), r.Leader()
				behind, well := r.others(leader)[0], r.others(leader)[1]
				r.burden(s, behind)
				time.Sleep(2 * time.Second)
				assert.Contains(t, r.Node(behind).Status().Problem, "behind")
				term := r.term()
				lose(r, leader)
				r.await("the other member leads", func() bool { return r.Node(well).Status().Role == client.Leader })
				assert.Equal(t, term+1, r.Node(well).Status().Term)
			})
		})
	}
}

func TestAMemberThatIsBehindAndHasTheLongestLogWinsAndHandsOver(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withDefaultElections})
		s, leader := r.Dial(), r.Leader()
		behind, well := r.others(leader)[0], r.others(leader)[1]
		r.burden(s, behind)
		time.Sleep(2 * time.Second)
		r.Stop(well)
		r.send(s, "last")
		time.Sleep(100 * time.Millisecond)
		r.Stop(leader)
		r.Restart(well)
		r.await("the member that is behind leads", func() bool { return r.Node(behind).Status().Role == client.Leader })
		begun := time.Now()
		r.Restart(leader)
		r.expect(s, "last")
		assert.Less(t, time.Since(begun), 2*time.Second)
		assert.NotEqual(t, behind, r.Leader())
	})
}

func TestASubscriberLeavesAMemberWhoseStreamsHang(t *testing.T) {
	for name, pick := range map[string]func(*rig) cluster.MemberID{"a follower": (*rig).follower, "the leader": (*rig).Leader} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startRig(t, rigOptions{configure: withDefaultElections})
				s, sick := r.Dial(), pick(r)
				subscriber, g := r.subscribe(r.via(sick), client.Cursor{}), r.newGate()
				r.say(s, "publish s 1 10")
				r.expectEvents(subscriber, 1, 1)
				time.Sleep(time.Second)

				r.onSyncs("streams", []cluster.MemberID{sick}, g.pass)
				begun := time.Now()
				r.say(s, "publish s 1 10")
				r.expectEvents(subscriber, 2, 2)
				assert.Less(t, time.Since(begun), 3*time.Second)
				status := r.Node(sick).Status()
				assert.False(t, status.Ready)
				assert.Contains(t, status.Problem, "streams/")
				assert.NotEqual(t, sick, r.Leader())

				g.open()
				r.awaitReady(sick)
			})
		})
	}
}

func TestAReadOfTheConfigurationFollowsTheLeadAwayFromAMemberThatIsBehind(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: withDefaultElections})
		r.setLive("limit", "1")
		s, behind := r.Dial(), r.follower()
		r.burden(s, behind)
		conn := r.connect(r.ClientConfig().Addresses[behind-1])
		request, err := dial.Request{Command: wire.CommandConfigGet, Args: wire.ConfigQuery{Name: "limit"}}.Frame()
		require.NoError(t, err)
		asker := rawWatcher{t: t, conn: conn, frames: wire.NewReader(conn)}
		asker.say(slices.Concat([]byte(wire.Magic), []byte{wire.Version}, request))

		// A client that took this member for the leader would ask it again and again, if it were only busy.
		answer := asker.answer()
		for answer.Kind == schema.BodyEgress {
			answer = asker.answer()
		}
		require.Equal(t, schema.BodyRedirect, answer.Kind)
		assert.Equal(t, r.ClientConfig().Addresses[r.Leader()-1], answer.Redirect())
	})
}
