package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

func (r *rig) setLive(name, text string) client.Change {
	r.t.Helper()
	change, err := client.SetValue(r.ctx, r.ClientConfig(), client.Set{Name: name, Text: text})
	require.NoError(r.t, err)
	return change
}

func (r *rig) onlyAt(members ...cluster.MemberID) client.Config {
	config := r.ClientConfig()
	config.Addresses = nil
	for _, id := range members {
		config.Addresses = append(config.Addresses, r.Node(id).Status().Address)
	}
	return config
}

// The change commits, and its leader is deposed before it can answer.
func TestASetThatIsRetriedAcrossAFailoverTakesEffectOnce(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		s, leader := r.Dial(), r.Leader()
		hung := r.hang(leader)
		r.send(s, "hold")
		r.await("the leader's service hangs", hung.reached.Load)
		followers := r.onlyAt(r.others(leader)...)
		var first client.Change
		done := make(chan error)
		go func() {
			var err error
			first, err = client.SetValue(r.ctx, followers, client.Set{Name: "limit", Text: "old", IfVersion: new(uint64(0))})
			done <- err
		}()
		r.await("a follower has applied the change", func() bool {
			_, err := client.GetValue(r.ctx, followers, "limit")
			return err == nil
		})
		r.Partition(leader)
		_, err := client.SetValue(r.ctx, followers, client.Set{Name: "limit", Text: "new"})
		require.NoError(t, err)
		require.NoError(t, <-done)
		assert.EqualValues(t, 1, first.Version)

		// The deposed leader has applied neither, and must not say so.
		ctx, cancel := context.WithTimeout(r.ctx, 300*time.Millisecond)
		defer cancel()
		if value, err := client.GetValue(ctx, r.onlyAt(leader), "limit"); err != nil {
			require.NotErrorIs(t, err, client.ErrNoValue)
		} else {
			require.Equal(t, "new", value.Text)
		}

		hung.open()
		r.Heal()
		r.snapshot()
		r.Restart(r.Members()...)
		history, err := client.ValueHistory(r.ctx, r.ClientConfig(), "")
		require.NoError(t, err)
		require.Len(t, history.Changes, 2)
		assert.Equal(t, first, history.Changes[0])
		assert.Equal(t, "new", history.Changes[1].Text)
	})
}

func TestRacingSetsNeverLoseAnUpdate(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 1})
		r.setLive("count", "")
		config := r.ClientConfig()
		var racing sync.WaitGroup
		const racers = 24 // more than may wait at a leader
		for range racers {
			racing.Go(func() {
				err := client.ErrConflict
				for errors.Is(err, client.ErrConflict) {
					var old client.Value
					old, err = client.GetValue(r.ctx, config, "count")
					if err == nil {
						_, err = client.SetValue(r.ctx, config, client.Set{Name: "count", Text: old.Text + "x", IfVersion: &old.Version})
					}
				}
				assert.NoError(t, err)
			})
		}
		racing.Wait()
		value, err := client.GetValue(r.ctx, config, "count")
		require.NoError(t, err)
		assert.Len(t, value.Text, racers)
	})
}

func TestAReadWaitsForAMemberThatIsBehind(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		r.setLive("limit", "old")
		r.Sync()
		leader, follower := r.Leader(), r.follower()
		hung := r.hang(follower)
		r.say(r.Dial(), "hold")
		_, err := client.SetValue(r.ctx, r.onlyAt(leader), client.Set{Name: "limit", Text: "new"})
		require.NoError(t, err)
		value, err := client.GetValue(r.ctx, r.onlyAt(follower, leader), "limit")
		require.NoError(t, err)
		assert.Equal(t, "new", value.Text)
		hung.open()
	})
}

func TestTheLimitOnMessagesMovesUnderALiveSession(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{configure: func(c *cluster.Config) { c.Limits.MaxMessageBytes = 100 }})
		s, large := r.Dial(), strings.Repeat("x", 200<<10)
		r.setLive("lockstep.max_message_bytes", "256KiB")
		r.await("the client hears of the higher limit", func() bool {
			_, err := s.TrySend([]byte(large))
			return err == nil
		})
		r.expect(s, large)

		// These wait, in the leader and in the client, while the limit falls and the leader fails.
		r.act(client.Suspend)
		for range 8 {
			r.send(s, large)
		}
		r.setLive("lockstep.max_message_bytes", "50")
		r.setLive("lockstep.outbox_soft_bytes", "1KiB")
		queued := slices.Repeat([]string{large}, 8)
		r.await("the client hears of the lower limit", func() bool {
			_, err := s.TrySend([]byte(large[:51]))
			if err == nil {
				queued = append(queued, large[:51])
			}
			return errors.Is(err, client.ErrTooLarge)
		})
		r.Stop(r.Leader())
		r.act(client.Resume)
		r.expect(s, queued...)
		_, err := r.Dial().Send(r.ctx, []byte(large[:51]))
		require.ErrorIs(t, err, client.ErrTooLarge, "the new leader's file says 100")

		_, err = client.DeleteValue(r.ctx, r.ClientConfig(), "lockstep.max_message_bytes", nil)
		require.NoError(t, err)
		r.say(r.Dial(), large[:100])
		r.snapshot()
	})
}

func TestSessionsOutlastALowerLimitOnTheirNumber(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		sessions := []*client.Session{r.Dial(), r.Dial(), r.Dial()}
		r.setLive("lockstep.max_sessions", "1")
		r.Stop(r.Leader())
		for _, s := range sessions {
			r.say(s, "still here")
		}
		_, err := client.Dial(r.ctx, r.ClientConfig())
		require.ErrorIs(t, err, client.ErrRefused)
		r.setLive("lockstep.max_sessions", "4")
		r.say(r.Dial(), "room again")
	})
}

func TestWhoMayReadAndChangeValues(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		c := clustertest.Start(t, func() service.ClusteredService { return &recorder{probe: new(probe)} }, clustertest.Options{
			Simulate: true,
			Nodes:    1, TLS: true,
			Configure: func(c *cluster.Config) {
				c.Access.Config = []cluster.StreamRule{{Principals: []string{"*"}, Read: []string{"band/*", "limit/{principal}"}}}
			},
		})
		ctx, admin, al := t.Context(), c.ClientConfig(), c.ConfigAs("al")
		for _, name := range []string{"band/A", "limit/al", "limit/alice"} {
			change, err := client.SetValue(ctx, admin, client.Set{Name: name})
			require.NoError(t, err)
			assert.Equal(t, "admin", change.By)
		}
		for name, allowed := range map[string][2]bool{"band/A": {true, true}, "limit/al": {true, false}, "limit/alice": {}, "band": {}} {
			_, getErr := client.GetValue(ctx, al, name)
			_, historyErr := client.ValueHistory(ctx, al, name)
			_, listErr := client.ListValues(ctx, al, name)
			for i, err := range []error{getErr, historyErr, listErr} {
				assert.Equal(t, !allowed[i/2], errors.Is(err, client.ErrDenied), "%s, request %d: %v", name, i, err)
			}
		}
		_, err := client.ValueHistory(ctx, al, "")
		require.ErrorIs(t, err, client.ErrDenied)
		_, err = client.SetValue(ctx, al, client.Set{Name: "limit/al"})
		require.ErrorIs(t, err, client.ErrDenied)
		require.NotErrorIs(t, err, client.ErrUnknownOutcome)

		// The largest change there can be.
		largest := client.Set{Name: strings.Repeat("n", batch.MaxConfigNameBytes), Text: strings.Repeat("\x00", batch.MaxConfigTextBytes), IfVersion: new(uint64(0))}
		for i := range batch.MaxDependencies {
			largest.DependsOn = append(largest.DependsOn, fmt.Sprint(largest.Name[1:], i))
			_, err = client.SetValue(ctx, admin, client.Set{Name: largest.DependsOn[i]})
			require.NoError(t, err)
		}
		change, err := client.SetValue(ctx, admin, largest)
		require.NoError(t, err)
		assert.Equal(t, largest.Text, change.Text)
		_, err = client.SetValue(ctx, admin, largest)
		require.ErrorIs(t, err, client.ErrConflict)
		largest.Text += "x"
		_, err = client.SetValue(ctx, admin, largest)
		require.ErrorContains(t, err, "the limit is 2048")
	})
}
