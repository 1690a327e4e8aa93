package cluster_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// strand stops a majority, has the leader take a request, and then withdraws whoever asked. It reports
// whether the leader wrote the request to its log, which it does not if it steps down first.
func (r *rig) strand(leader cluster.MemberID, majority []cluster.MemberID, request func(context.Context)) (written bool) {
	r.t.Helper()
	r.Stop(majority...)
	var wrote atomic.Bool
	r.beforeDisk(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && r.inDir(op.Path, leader, "log") {
			wrote.Store(true)
		}
		return nil
	})
	defer r.onDisk.Store(nil)
	before := r.Node(leader).Status()

	ctx, withdraw := context.WithCancel(r.ctx)
	var asking sync.WaitGroup
	asking.Go(func() { request(ctx) })
	r.await("the leader writes or steps down", func() bool {
		written = wrote.Load()
		now := r.Node(leader).Status()
		leads := before.Ready && now.Role == client.Leader && now.Term == before.Term
		written = written && leads
		return written || !leads
	})
	withdraw()
	asking.Wait()
	return written
}

// overrule strands a request on an isolated leader, has the others elect a new one, and heals.
func (r *rig) overrule(prepare func() (request func(context.Context))) {
	r.t.Helper()
	for written := false; !written; {
		request := prepare()
		r.Sync()
		old := r.Leader()
		written = r.strand(old, r.others(old), request)
		r.Partition(old)
		r.Restart(r.others(old)...)
		r.Sync()
		r.Heal()
		r.Sync()
	}
}

func sendAndLeave(s *client.Session, text string) func(context.Context) {
	return func(ctx context.Context) {
		if _, err := s.Send(context.WithoutCancel(ctx), []byte(text)); err == nil {
			<-ctx.Done()
		}
		_ = abandon(s)
	}
}

func (r *rig) requestOnly(action func(context.Context, client.Config) (client.Position, error)) func() func(context.Context) {
	return func() func(context.Context) {
		return func(ctx context.Context) { _, _ = action(ctx, r.ClientConfig()) }
	}
}

func TestAnIsolatedLeadersMessagesAreNeverApplied(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		r.overrule(func() func(context.Context) { return sendAndLeave(r.Dial(), "doomed") })

		r.say(r.Dial(), "after healing")
		r.Restart(r.Members()...)
		r.snapshot()
		for id, p := range r.probes {
			require.Contains(t, p.everHandled(), "after healing", "member %d", id)
			require.NotContains(t, p.everHandled(), "doomed", "member %d", id)
		}
	})
}

func TestAnIsolatedLeadersSessionsTakeNoIDs(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		r.overrule(func() func(context.Context) {
			return func(ctx context.Context) { _, _ = client.Dial(ctx, r.ClientConfig()) }
		})

		require.EqualValues(t, 1, r.Dial().ID())
		r.requireJournal("init", "open 1")
	})
}

func TestAnIsolatedLeadersActionsComeToNothing(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{})
		requireAll := func(suspended bool) {
			t.Helper()
			for _, id := range r.Members() {
				status := r.Node(id).Status()
				require.Equal(t, suspended, status.Suspended, "member %d", id)
				require.Zero(t, status.ImagePosition, "member %d", id)
			}
		}

		r.overrule(r.requestOnly(client.Suspend))
		requireAll(false)
		r.overrule(r.requestOnly(client.Shutdown))
		requireAll(false)

		r.act(client.Suspend)
		r.overrule(r.requestOnly(client.Resume))
		requireAll(true)
		r.overrule(r.requestOnly(client.Snapshot))
		requireAll(true)
	})
}

func TestEntriesOfAMinorityWaitForAMajority(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startRig(t, rigOptions{nodes: 5})
		var leader cluster.MemberID
		var text string
		for attempt, written := 1, false; !written; attempt++ {
			if attempt > 1 {
				r.Restart(r.Members()...)
			}
			s := r.Dial()
			r.Sync()
			leader, text = r.Leader(), fmt.Sprint("held by a minority, attempt ", attempt)
			written = r.strand(leader, r.others(leader)[1:], sendAndLeave(s, text))
		}

		r.Restart(leader, r.others(leader)[0])
		r.await("the log is replayed", func() bool {
			status := r.Node(leader).Status()
			return status.AppliedPosition == status.CommitPosition
		})
		for id, p := range r.probes {
			require.NotContains(t, p.everHandled(), text, "member %d", id)
		}

		// A majority of three needs the old leader's vote, which goes only to a log that has the entry.
		r.Restart(r.others(leader)[1])
		r.awaitEvent(text)
		r.Restart(r.others(leader)[2:]...)
		r.awaitEvent(text)
		r.snapshot()
	})
}
