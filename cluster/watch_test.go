package cluster_test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/watch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func (r *rig) watchValues(config client.Config, names ...string) *client.ConfigWatch {
	r.t.Helper()
	w, err := client.WatchConfig(r.ctx, config, client.WatchOptions{Name: "tested"}, names...)
	require.NoError(r.t, err)
	r.t.Cleanup(w.Close)
	return w
}

func (r *rig) setWatched(name, text string, dependsOn ...string) client.Change {
	r.t.Helper()
	change, err := client.SetValue(r.ctx, r.ClientConfig(), client.Set{Name: name, Text: text, DependsOn: dependsOn})
	require.NoError(r.t, err)
	return change
}

// expectUpdate wants each value as name=text, and then each absent name after a minus.
func (r *rig) expectUpdate(w *client.ConfigWatch, want ...string) client.ConfigUpdate {
	r.t.Helper()
	u, err := w.Receive(r.ctx)
	require.NoError(r.t, err)
	var got []string
	for _, v := range u.Values {
		got = append(got, v.Name+"="+v.Text)
	}
	for _, name := range u.Absent {
		got = append(got, "-"+name)
	}
	require.Equal(r.t, want, got)
	return u
}

// awaitWatcher returns a watcher that meets a condition, and its member.
func (r *rig) awaitWatcher(what string, met func(client.WatcherStatus) bool) (found client.WatcherStatus, on cluster.MemberID) {
	r.t.Helper()
	r.await(what, func() bool {
		members, _ := client.Watchers(r.ctx, r.ClientConfig(), client.ConfigTopic)
		for _, m := range members {
			if i := slices.IndexFunc(m.Watchers, met); i >= 0 {
				found, on = m.Watchers[i], m.Member
			}
		}
		return on != 0
	})
	return found, on
}

func hasRejected(w client.WatcherStatus) bool { return w.Standing == client.WatcherRejected }

func TestAWatchFromWarmingUpToItsClose(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		w := r.watchValues(r.ClientConfig(), "band")
		r.expectUpdate(w, "-band")
		_, err := w.Receive(r.ctx)
		require.ErrorContains(t, err, "neither Ack nor Nack")
		w.Ack()

		r.setWatched("tick", "1")
		set := r.setWatched("band", "good", "tick")
		assert.Equal(t, set.Value, *r.expectUpdate(w, "tick=1", "band=good").Get("band"))
		w.Ack()
		r.setWatched("band", "bad", "tick")
		r.expectUpdate(w, "tick=1", "band=bad")
		w.Nack(errors.New("too wide"))
		status, member := r.awaitWatcher("the nack shows", hasRejected)
		assert.Equal(t, lockstep.Progress{Standing: lockstep.WatcherRejected, Version: 2, Pushed: 3, Rejected: 3, Reason: "too wide"}, status.Progress)
		assert.Equal(t, "tested", status.Name)

		r.Stop(member)
		moved, _ := r.awaitWatcher("the nack shows on another member", hasRejected)
		assert.Equal(t, status.Progress, moved.Progress)
		require.NoError(t, w.Ask("band"))
		assert.EqualValues(t, 3, r.expectUpdate(w, "tick=1", "band=bad").Version)
		w.Ack()

		_, err = client.DeleteValue(r.ctx, r.ClientConfig(), "band", nil)
		require.NoError(t, err)
		assert.Equal(t, []string{"band", "tick"}, r.expectUpdate(w, "-band").Changed)
		w.Ack()
		require.NoError(t, w.Ask())
		r.expectUpdate(w, "tick=1")
		require.ErrorContains(t, w.Ask("a b"), "is not a name")
		w.Close()
		_, err = w.Receive(r.ctx)
		require.ErrorIs(t, err, client.ErrClosed)
	})
}

func TestAWatcherLeavesAMemberThatIsCutOffOrHangs(t *testing.T) {
	for name, disable := range map[string]func(*rig, cluster.MemberID){
		"cut off": func(r *rig, id cluster.MemberID) { r.Partition(id) },
		"hung": func(r *rig, id cluster.MemberID) {
			r.hang(id)
			r.send(r.Dial(), "it hangs here")
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.StallTimeout = time.Second }})
				r.setWatched("a", "old")
				w := r.watchValues(r.ClientConfig(), "a")
				r.expectUpdate(w, "a=old")
				w.Ack()
				_, member := r.awaitWatcher("it has a member", func(client.WatcherStatus) bool { return true })
				disable(r, member)
				r.await("the member is left behind", func() bool {
					return r.Leader() != member && (name != "hung" || r.Node(member).Status().AppliedPosition < r.Node(r.Leader()).Status().AppliedPosition)
				})
				r.setWatched("a", "new")
				r.expectUpdate(w, "a=new")

				late := r.rawWatcher(member, watch.Want{Names: []string{"a"}})
				assert.Equal(t, schema.BodyPlace, late.answer().Kind, "it would not have said that a is old")
			})
		})
	}
}

func TestAWatcherIsToldOfAnOutageAndOfItsEndAndOfANewHistory(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		var node cluster.Config
		r := startRig(t, rigOptions{nodes: 1, configure: func(c *cluster.Config) { node = *c }})
		r.setWatched("a", "1")
		config := r.ClientConfig()
		config.ReconnectTimeout = 300 * time.Millisecond
		var w *client.ConfigWatch
		r.await("the watch begins", func() bool { w, _ = client.WatchConfig(r.ctx, config, client.WatchOptions{}); return w != nil })
		defer w.Close()
		afterOutage := func() (u client.ConfigUpdate, err error) {
			for err = client.ErrUnavailable; errors.Is(err, client.ErrUnavailable); {
				u, err = w.Receive(r.ctx)
			}
			w.Ack()
			return u, err
		}
		first, err := afterOutage()
		require.NoError(t, err)

		r.Stop(1)
		_, err = w.Receive(r.ctx)
		require.ErrorIs(t, err, client.ErrUnavailable)
		r.Restart(1)
		again, err := afterOutage()
		require.NoError(t, err)
		assert.Equal(t, client.ConfigUpdate{Version: 1, Values: first.Values}, again)

		r.Stop(1)
		r.disk = vfs.NewCrashableMem()
		require.NoError(t, cluster.Format(rigTB{t, r}.Context(), node))
		r.Restart(1)
		r.setWatched("a", "of another history")
		_, err = afterOutage()
		require.ErrorIs(t, err, client.ErrOtherIncarnation)
	})
}

func TestAViewWatcherHearsOfNewLeadersAndMembers(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{joiners: 1})
		w, err := client.WatchView(r.ctx, r.ClientConfig(), client.WatchOptions{})
		require.NoError(t, err)
		defer w.Close()
		var view client.View
		next := func() {
			newer, err := w.Receive(r.ctx)
			require.NoError(t, err)
			require.GreaterOrEqual(t, newer.Version, max(view.Version, 1))
			view = newer
			w.Ack()
		}
		next()
		assert.Len(t, view.Members, 3)
		w.Ask()
		next()
		for range 2 {
			old := view.Leader
			r.Stop(old)
			for view.Leader == old {
				next()
			}
			r.Restart(old)
		}
		for added := r.AddNonVoter(); view.Member(added).Address == ""; {
			next()
		}
		r.await("a member lists it", func() bool {
			members, _ := client.Watchers(r.ctx, r.ClientConfig(), client.ViewTopic)
			return slices.ContainsFunc(members, func(m client.MemberWatchers) bool { return len(m.Watchers) == 1 })
		})
	})
}

// rawWatcher speaks the protocol by hand, and reads only when it is told to.
type rawWatcher struct {
	t      *testing.T
	conn   net.Conn
	frames *wire.Reader
}

func (r *rig) rawWatcher(member cluster.MemberID, want watch.Want) rawWatcher {
	conn := r.connect(r.ClientConfig().Addresses[member-1])
	w := rawWatcher{t: r.t, conn: conn, frames: wire.NewReader(conn)}
	w.say(slices.Concat([]byte(wire.Magic), []byte{wire.Version}, new(wire.Encoder).Watch(wire.Watch{Topic: lockstep.ConfigTopic, Label: "raw"}), new(wire.Encoder).Want(want)))
	return w
}

func (w rawWatcher) say(frame []byte) {
	_, err := w.conn.Write(frame)
	require.NoError(w.t, err)
}

func (w rawWatcher) answer() wire.Frame {
	for {
		frame, err := w.frames.Next(1 << 20)
		require.NoError(w.t, err)
		if frame.Kind != schema.BodyReading && frame.Kind != schema.BodyWait {
			return frame
		}
	}
}

func (w rawWatcher) push() watch.Push {
	frame := w.answer()
	require.Equal(w.t, schema.BodyPush, frame.Kind)
	push, err := frame.Push()
	require.NoError(w.t, err)
	return push
}

func TestANodeRetriesASilentWatcherAndRefusesWhatItCannotServe(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		r.setWatched("a", "1")
		w := r.rawWatcher(1, watch.Want{Names: []string{"a"}, After: 1})
		first, retry := w.push(), w.push()
		assert.Equal(t, watch.Push{Version: 1, Nonce: first.Nonce + 1}, retry)
		w.say(new(wire.Encoder).Verdict(watch.Verdict{Nonce: first.Nonce}))
		assert.Greater(t, w.push().Nonce, retry.Nonce, "the stale ack has not counted")
		w.say(new(wire.Encoder).Query(nil, false))
		assert.Contains(t, w.answer().Refused().Text, "Query is not expected here")

		assert.Equal(t, schema.BodyPlace, r.rawWatcher(1, watch.Want{Names: []string{"a"}, After: 2}).answer().Kind)
		assert.Contains(t, r.rawWatcher(1, watch.Want{Names: slices.Repeat([]string{"a"}, 257)}).answer().Refused().Text, "1 to 256 names")
	})
}

func TestAWatcherThatDoesNotReadHoldsUpNobody(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		var all []string
		for i := range 100 {
			v := r.setWatched(fmt.Sprintf("v%03d", i), strings.Repeat("x", 2000))
			all = append(all, v.Name+"="+v.Text)
		}
		// The answers come to 40 MB, which no socket holds.
		want := watch.Want{Names: []string{"*"}}
		stuck := r.rawWatcher(1, want)
		stuck.say(slices.Repeat(new(wire.Encoder).Want(want), 200))
		w := r.watchValues(r.ClientConfig())
		for i := range 100 {
			r.expectUpdate(w, all...)
			w.Ack()
			all[i] = r.setWatched(fmt.Sprintf("v%03d", i), strings.Repeat("y", 2000)).Name + "=" + strings.Repeat("y", 2000)
		}
		r.expectUpdate(w, all...)
		r.say(r.Dial(), "a session")
		r.awaitWatcher("the other is listed", func(w client.WatcherStatus) bool { return w.Name == "raw" && w.Standing == client.WatcherPending })
	})
}

func TestWatchersPastTheirLimitAreRefusedAndNobodyElseIs(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		const limit = 501 // more than a page of the list
		r := startRig(t, rigOptions{nodes: 1, configure: func(c *cluster.Config) { c.MaxWatchers, c.Limits.MaxSessions, c.Streams.MaxReaders = limit, 1, 1 }})
		r.Leader()
		var last rawWatcher
		for range limit {
			last = r.rawWatcher(1, watch.Want{Names: []string{"a"}})
			last.push()
		}
		members, err := client.Watchers(r.ctx, r.ClientConfig(), client.ConfigTopic)
		require.NoError(t, err)
		require.Len(t, members[0].Watchers, limit)
		config := r.ClientConfig()
		config.ReconnectTimeout = time.Nanosecond
		_, err = client.WatchConfig(r.ctx, config, client.WatchOptions{})
		require.ErrorContains(t, err, "max_watchers")

		r.say(r.Dial(), "a session")
		r.subscribe(r.ClientConfig(), client.Cursor{})
		views, err := client.WatchView(r.ctx, r.ClientConfig(), client.WatchOptions{})
		require.NoError(t, err)
		views.Close()
		require.NoError(t, last.conn.Close())
		r.watchValues(r.ClientConfig())
	})
}
