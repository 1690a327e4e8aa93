package clustertest

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/service"
)

// Reserve gives the next id its ports and its config, and neither invites nor starts it.
func (c *Cluster) Reserve() cluster.MemberID {
	c.t.Helper()
	c.lastID++
	member := cluster.Member{ID: c.lastID}
	for _, address := range []*string{&member.ClientAddress, &member.PeerAddress} {
		var err error
		*address, err = c.network.Reserve(member.ID)
		c.must(err, "opening ports")
	}
	c.members = append(c.members, member)
	return member.ID
}

// Launch begins to start a member that does not run, which on an empty directory takes until it is invited.
// The function that it returns waits for the start.
func (c *Cluster) Launch(id cluster.MemberID) (wait func() error) {
	c.t.Helper()
	config := c.config(id)
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	env, host := c.environment(), c.network.Host(id)
	env.Listen, env.DialPeer = host.Listen, host.Dial
	var (
		node     *cluster.Node
		err      error
		starting sync.WaitGroup
	)
	starting.Go(func() {
		defer cancel()
		node, err = cluster.Start(environment.With(ctx, env), config, func() service.ClusteredService { return c.factory(id) })
	})
	wait = sync.OnceValue(func() error {
		starting.Wait()
		if err == nil {
			c.nodes[id] = node
		}
		return err
	})
	c.launches = append(c.launches, wait)
	return wait
}

// Add starts a new member, and returns once it has caught up and votes.
func (c *Cluster) Add() cluster.MemberID {
	c.t.Helper()
	return c.add(false)
}

// AddNonVoter is Add for a member that stays a non-voter.
func (c *Cluster) AddNonVoter() cluster.MemberID {
	c.t.Helper()
	return c.add(true)
}

func (c *Cluster) add(nonVoter bool) cluster.MemberID {
	c.t.Helper()
	id := c.Reserve()
	c.change(client.AddMember, client.MemberChange{ID: id, NonVoter: nonVoter, NoWait: true})
	c.Restart(id)
	c.change(client.AddMember, client.MemberChange{ID: id, NonVoter: nonVoter})
	return id
}

// Remove removes a member, and waits for its node to stop. Its id is not used again.
func (c *Cluster) Remove(id cluster.MemberID) {
	c.t.Helper()
	c.change(client.RemoveMember, client.MemberChange{ID: id})
	c.awaitRemoval(id)
	c.members = slices.DeleteFunc(c.members, func(m cluster.Member) bool { return m.ID == id })
}

// Replace gives a member, running or not, a new directory in place of its own, and returns once it has caught up
// and stands as it did.
func (c *Cluster) Replace(id cluster.MemberID) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	var restarting sync.Once
	c.must(client.ReplaceMember(ctx, c.ClientConfig(), client.MemberChange{ID: id, Progress: func(client.MemberInfo, client.Position) {
		restarting.Do(func() {
			c.awaitRemoval(id)
			c.Restart(id)
		})
	}}), "replacing member %d", id)
}

func (c *Cluster) awaitRemoval(id cluster.MemberID) {
	c.t.Helper()
	if c.nodes[id] == nil {
		return
	}
	if err := c.Wait(id); !errors.Is(err, cluster.ErrRemoved) {
		c.t.Fatalf("clustertest: member %d should have stopped for its removal, and stopped with: %v", id, err)
	}
}

func (c *Cluster) change(do func(context.Context, client.Config, client.MemberChange) error, change client.MemberChange) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	c.must(do(ctx, c.ClientConfig(), change), "changing member %d", change.ID)
}
