package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// via is a config whose readers start with one member.
func (r *rig) via(id cluster.MemberID) client.Config {
	config := r.ClientConfig()
	config.Addresses, config.Replica.Prefer = config.Addresses[id-1:id], id
	return config
}

func (r *rig) subscribe(config client.Config, after client.Cursor) *client.Subscription {
	r.t.Helper()
	s, err := client.Subscribe(r.ctx, config, "s", after)
	require.NoError(r.t, err)
	r.t.Cleanup(s.Close)
	return s
}

// expectEvents requires that the next events are the recorder's from one number to another, and returns the last.
func (r *rig) expectEvents(s *client.Subscription, from, to int) (e client.Event) {
	r.t.Helper()
	for n := from; n <= to; n++ {
		var err error
		e, err = s.Receive(r.ctx)
		require.NoError(r.t, err)
		require.EqualValues(r.t, n, e.Cursor.Number)
		require.Equal(r.t, fmt.Sprint(n), strings.TrimSpace(string(e.Payload)))
	}
	return e
}

func (r *rig) reader(config client.Config) *client.Reader {
	reader, err := client.NewReader(config)
	require.NoError(r.t, err)
	r.t.Cleanup(reader.Close)
	return reader
}

func TestEventsCarryTheirCauseAndAreReadFromAnyCursor(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		early, s := r.subscribe(r.ClientConfig(), client.Cursor{}), r.Dial()
		r.say(s, "publish s 300 1000", "publish other 5 1", "publish s 1 1")

		first := r.expectEvents(early, 1, 1)
		middle := r.expectEvents(early, 2, 299)
		last, next := r.expectEvents(early, 300, 300), r.expectEvents(early, 301, 301)
		assert.Equal(t, []bool{false, false, true, true}, []bool{first.Last, middle.Last, last.Last, next.Last})
		assert.Equal(t, first.Cause, last.Cause)
		assert.Greater(t, next.Cause.Entry, last.Cause.Entry)
		assert.WithinDuration(t, time.Now(), first.Time, testDeadline)

		for _, id := range r.Members() {
			assert.Equal(t, next, r.expectEvents(r.subscribe(r.via(id), first.Cursor), 2, 301))
		}
		_, err := client.Subscribe(r.ctx, r.ClientConfig(), "s", client.Cursor{Incarnation: first.Cursor.Incarnation + 1, Number: 1})
		require.ErrorIs(t, err, client.ErrOtherIncarnation)
	})
}

func TestASubscriberLeavesAReplicaThatStopsIsCutOffOrHangs(t *testing.T) {
	for name, disable := range map[string]func(*rig, cluster.MemberID){
		"stopped": func(r *rig, id cluster.MemberID) { r.Stop(id) },
		"cut off": func(r *rig, id cluster.MemberID) { r.Partition(id) },
		"hung":    func(r *rig, id cluster.MemberID) { r.hang(id) },
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startRig(t, rigOptions{})
				s, follower := r.Dial(), r.follower()
				r.say(s, "publish s 2 1")
				r.Sync()
				events, reader := r.subscribe(r.via(follower), client.Cursor{}), r.reader(r.via(follower))
				r.expectEvents(events, 1, 2)
				_, err := reader.Query(r.ctx, []byte("s"))
				require.NoError(t, err)

				disable(r, follower)
				r.say(s, "publish s 2 1")
				answer, err := reader.Query(r.ctx, []byte("s"))
				require.NoError(t, err)
				assert.Equal(t, "4", string(answer.Payload), "a query must never be answered from before a write")
				r.expectEvents(events, 3, 4)
			})
		})
	}
}

func TestWhatASubscriberHasHadSurvivesAPowerCutAndANewBuild(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1, configure: func(c *cluster.Config) { c.IgnoreDivergence = true }})
		s := r.Dial()
		r.say(s, "publish s 2 1", "publish s 1 1")
		before := r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{}), 1, 3)
		cut := r.disk.(*vfs.MemFS).CrashClone(vfs.CrashCloneCfg{})
		r.Stop(1)
		r.disk = cut
		r.probes[1].rebuilt.Store(true)
		r.Restart(1)

		events := r.subscribe(r.ClientConfig(), client.Cursor{})
		assert.Equal(t, before, r.expectEvents(events, 1, 3))
		r.say(s, "publish s 1 1")
		next, err := events.Receive(r.ctx)
		require.NoError(t, err)
		assert.EqualValues(t, 4, next.Cursor.Number)
		assert.Equal(t, "7", string(next.Payload), "the service's own count has doubled")
	})
}

// requireOwnEvents waits until a member, with all others stopped, serves the whole stream.
func (r *rig) requireOwnEvents(id cluster.MemberID, last int) {
	r.t.Helper()
	r.await("the member has fetched the events", func() bool { return r.Node(id).Status().StreamHoles == 0 })
	r.Stop(r.others(id)...)
	r.expectEvents(r.subscribe(r.via(id), client.Cursor{}), 1, last)
}

func TestAReplicaFetchesTheEventsThatASnapshotMadeItSkip(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s, behind := r.Dial(), r.follower()
		r.say(s, "publish s 2 1")
		mark := r.Sync()
		r.Stop(behind)
		r.say(s, "publish s 300 1000", "publish s 3 1", "publish other 1 1")
		r.trimPast(mark, r.others(behind)...)
		r.Restart(behind)
		r.say(s, "publish s 1 1")
		r.Sync()
		r.requireOwnEvents(behind, 306)
	})
}

func TestStreamsThatAreMovedAwayComeBackFromTheOthersOrCountAsTrimmed(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s := r.Dial()
		r.say(s, "publish s 5 1")
		r.snapshot()
		lose := func(members ...cluster.MemberID) {
			r.Stop(members...)
			for _, id := range members {
				require.NoError(t, r.disk.RemoveAll(filepath.Join(r.Dir(id), "streams")))
			}
			r.Restart(r.Members()...)
		}
		lose(1)
		r.requireOwnEvents(1, 5)

		lose(r.Members()...)
		_, err := client.Subscribe(r.ctx, r.ClientConfig(), "s", client.Cursor{})
		var trimmed *client.TrimmedError
		require.ErrorAs(t, err, &trimmed)
		r.say(s, "publish s 1 1")
		r.expectEvents(r.subscribe(r.ClientConfig(), trimmed.Oldest), 6, 6)
	})
}

func TestOldEventsAreArchivedAndThenTrimmed(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		var mu sync.Mutex
		var archived []string
		var attempts atomic.Int64
		r := startRig(t, rigOptions{nodes: 1, configure: func(c *cluster.Config) {
			c.Streams.Archive = func(_ context.Context, stream string, events []client.Event) error {
				if attempts.Add(1) == 1 {
					return errors.New("the archive is down")
				}
				mu.Lock()
				defer mu.Unlock()
				for _, e := range events {
					archived = append(archived, fmt.Sprint(stream, e.Cursor.Number))
				}
				return nil
			}
		}})
		s, reader, start := r.Dial(), r.reader(r.ClientConfig()), time.Now()
		r.say(s, "publish s 2 1")
		r.advanceClock(6 * 24 * time.Hour)
		r.say(s, "publish s 1 1")
		r.advanceClock(2 * 24 * time.Hour)

		var trimmed *client.TrimmedError
		r.await("the events are trimmed", func() bool {
			_, err := reader.CursorAt(r.ctx, "s", start)
			events, subscribeErr := client.Subscribe(r.ctx, r.ClientConfig(), "s", client.Cursor{})
			if subscribeErr == nil {
				events.Close()
			}
			return errors.Is(err, client.ErrTrimmed) && errors.As(subscribeErr, &trimmed)
		})
		r.expectEvents(r.subscribe(r.ClientConfig(), trimmed.Oldest), 3, 3)
		later, err := reader.CursorAt(r.ctx, "s", start.Add(24*time.Hour))
		require.NoError(t, err)
		assert.Equal(t, trimmed.Oldest, later)
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(t, []string{"s1", "s2"}, archived)
	})
}

func TestASubscriberThatNeverReceivesHoldsNobodyUp(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		idle, busy, s := r.subscribe(r.ClientConfig(), client.Cursor{}), r.subscribe(r.ClientConfig(), client.Cursor{}), r.Dial()
		for round := range 8 {
			r.say(s, "publish s 4 1000000")
			r.expectEvents(busy, 4*round+1, 4*round+4)
		}
		r.expectEvents(idle, 1, 32)
	})
}

func TestReadersPastTheirLimitAreRefusedAndSessionsAreNot(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1, configure: func(c *cluster.Config) { c.Streams.MaxReaders = 1 }})
		r.subscribe(r.ClientConfig(), client.Cursor{})
		config := r.ClientConfig()
		config.ReconnectTimeout = time.Nanosecond
		_, err := client.Subscribe(r.ctx, config, "s", client.Cursor{})
		require.ErrorContains(t, err, "max_readers")
		r.say(r.Dial(), "a session")
	})
}

func TestAClusterThatIsFormattedAgainUnderItsNameDoesNotPassForTheOldOne(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		var node cluster.Config
		r := startRig(t, rigOptions{nodes: 1, configure: func(c *cluster.Config) { node = *c }})
		r.say(r.Dial(), "publish s 1 1")
		old := r.expectEvents(r.subscribe(r.ClientConfig(), client.Cursor{}), 1, 1)
		r.Stop(1)
		r.disk = vfs.NewCrashableMem()
		require.NoError(t, cluster.Format(rigTB{t, r}.Context(), node))
		r.Restart(1)
		r.say(r.Dial(), "publish s 2 1")
		_, err := client.Subscribe(r.ctx, r.ClientConfig(), "s", old.Cursor)
		require.ErrorIs(t, err, client.ErrOtherIncarnation)
	})
}
