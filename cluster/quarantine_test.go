package cluster_test

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// poisoned is a cluster of which some members panic at the message "poison".
type poisoned struct {
	*rig
	configs map[cluster.MemberID]cluster.Config
}

func startPoisoned(t *testing.T, members ...cluster.MemberID) *poisoned {
	p := startPoisonedWith(t, nil)
	p.spoil(members...)
	return p
}

func startPoisonedWith(t *testing.T, factory func(cluster.MemberID) service.ClusteredService) *poisoned {
	p := &poisoned{configs: map[cluster.MemberID]cluster.Config{}}
	p.rig = startRig(t, rigOptions{factory: factory, configure: func(c *cluster.Config) { p.configs[c.ID] = *c }})
	return p
}

func (p *poisoned) spoil(members ...cluster.MemberID) {
	for _, id := range members {
		p.probes[id].onMessage.Store(new(func(text string) {
			if text == "poison" {
				panic("cannot handle it")
			}
		}))
	}
}

func (p *poisoned) awaitCrash(id cluster.MemberID) (crash *service.PanicError) {
	p.t.Helper()
	require.ErrorAs(p.t, p.Wait(id), &crash)
	return crash
}

func (p *poisoned) quarantine(members ...cluster.MemberID) (cluster.Poison, error) {
	request := cluster.QuarantineRequest{Reason: "a test", Client: client.Config{Dial: p.ClientConfig().Dial}}
	for _, id := range members {
		request.Nodes = append(request.Nodes, p.configs[id])
	}
	return cluster.Quarantine(rigTB{p.t, p.rig}.Context(), request)
}

// crashAll stops the members that the first crash has left without a majority to tell them of the message.
func (p *poisoned) crashAll() (crash *service.PanicError) {
	p.await("a member has crashed", func() bool {
		for _, id := range p.Running() {
			if errors.As(p.Node(id).Err(), &crash) {
				return true
			}
		}
		return false
	})
	for _, id := range p.Running() {
		_ = p.Node(id).Close()
		_ = p.Wait(id)
	}
	return crash
}

func TestAQuarantinedMessageIsSkippedEverywhereAndItsSenderIsTold(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		p := startPoisoned(t, 1, 2, 3)
		sender, other := p.Dial(), p.Dial()
		p.say(sender, "before")
		p.send(sender, "poison")
		p.send(sender, "after")
		crash := p.crashAll()

		poison, err := p.quarantine(1, 2, 3)
		require.NoError(t, err)
		assert.True(t, poison.Same(cluster.Poison{Position: crash.Position, Session: sender.ID(), Message: 2}))
		p.Restart(p.Members()...)

		_, err = sender.Receive(p.ctx)
		var closed *client.ClosedError
		require.ErrorAs(t, err, &closed)
		assert.Equal(t, client.ClosedError{Reason: client.CloseReason{Cause: client.Quarantined}, Applied: 1}, *closed)
		p.say(other, "others go on")
		p.requireJournal("init", "open 1", "open 2", "before", "close 1: "+client.Quarantined.String(), "others go on")
		assert.Equal(t, []cluster.Poison{poison}, p.Node(1).Status().Quarantine)
	})
}

func TestAFixedBuildReplaysPastAPoisonMessage(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		p := startPoisoned(t, 1, 2, 3)
		s := p.Dial()
		p.send(s, "poison")
		_ = p.crashAll()
		for _, probe := range p.probes {
			probe.onMessage.Store(nil)
		}
		p.Restart(p.Members()...)
		p.expect(s, "poison")

		p.Stop(p.Members()...)
		_, err := p.quarantine(1, 2, 3)
		require.ErrorContains(t, err, "nothing to quarantine")
	})
}

func TestAMessageThatAnyReplicaHasAppliedCannotBeQuarantined(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		p := startPoisoned(t, 3)
		p.say(p.Dial(), "poison")
		crash := p.awaitCrash(3)
		p.Sync()
		_, err := p.quarantine(3)
		require.ErrorContains(t, err, "has applied the message")
		_, err = p.quarantine(1)
		require.Error(t, err, "it is running")

		// With every member down, and their votes lost in a power cut, the log still tells.
		p.say(p.Dial(), "later")
		p.Stop(1, 2)
		for _, id := range p.Members() {
			require.NoError(t, p.disk.Remove(filepath.Join(p.Dir(id), datadir.StoreDir, datadir.VotesFile)))
		}
		_, err = p.quarantine(1, 2, 3)
		require.ErrorContains(t, err, "shows that a majority has applied the message")
		assert.NotZero(t, crash.Message)
	})
}

func TestAMessageThatWasAppliedJustBeforeAStopCannotBeQuarantined(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		p := startPoisoned(t)
		p.say(p.Dial(), "poison")
		p.Sync()
		p.Stop(p.Members()...)
		p.spoil(p.Members()...)
		for _, id := range p.Members() {
			_ = p.TryRestart(id) // the replay may reach the message before Start returns
		}
		if len(p.Running()) == len(p.Members()) {
			_ = p.crashAll()
		}
		for _, id := range p.Running() {
			_ = p.Node(id).Close()
			_ = p.Wait(id)
		}
		_, err := p.quarantine(1, 2, 3)
		require.ErrorContains(t, err, "has applied the message")
	})
}

func TestOneMembersQuarantineIsNoLeaveForAMemberThatHasAppliedTheMessage(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		p := startPoisoned(t)
		odd := p.follower()
		others := p.others(odd)
		p.spoil(odd)
		p.say(p.Dial(), "poison")
		_ = p.awaitCrash(odd)
		p.Sync()
		p.Stop(others...)
		// Its own log ends before any record of it, unless the machine is slow.
		if _, err := p.quarantine(odd); err != nil {
			require.ErrorContains(t, err, "has applied the message")
		}
		_, err := p.quarantine(odd, others[0])
		require.ErrorContains(t, err, "has applied the message")
	})
}
