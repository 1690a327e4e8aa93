package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/cluster/internal/locate"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/members/changes"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Commands is what the operators' commands act on.
type Commands struct {
	Self    lockstep.MemberID
	Leader  Leader
	Replica *Replica
	Status  func() lockstep.MemberStatus
	View    func() (lockstep.View, <-chan struct{})
	// Transfer gives the lead to a member, or with 0 to any.
	Transfer    func(ctx context.Context, to lockstep.MemberID) (lockstep.MemberID, error)
	AcceptClock func(context.Context) (time.Time, error)
	Doubt       Doubt
	Changes     *changes.Changer
	Locator     *locate.Locator
	Watchers    *Watchers
	Backups     *Backups
	Sessions    SessionLister
	Streams     *streamstore.Store
	// Keepalive is how often a client that waits hears from the node.
	Keepalive time.Duration
	Logger    *slog.Logger

	turns turns
}

// Doubt takes an operator's word that the cluster is to go on, even if it has lost entries.
type Doubt interface {
	AcceptLoss(context.Context, lockstep.Term) error
	Accepted() members.Acceptance
	EndDoubt() error
}

// NewOperators returns the part of a server that carries out the commands.
func NewOperators(c *Commands) *Operators {
	c.turns = turns{leader: c.Leader, taken: map[auth.Action]uint64{}}
	// An answer may take megabytes, and is held until it has been sent.
	configReads := &limit{max: maxConfigReads, full: busy("the node is answering %d reads of the configuration", maxConfigReads)}
	listings := &limit{max: maxListings, full: busy("the node is sending %d long lists", maxListings)}
	return &Operators{
		turns: &c.turns, link: c.Replica.Link, keepalive: c.Keepalive, logger: c.Logger,
		changing: limit{max: maxChanges, full: fmt.Errorf("%d requests already wait for the service", maxChanges)},
		commands: map[string]command{
			wire.CommandStatus:   {action: auth.ActionStatus, serve: c.status},
			wire.CommandWatchers: {action: auth.ActionWatchers, serve: withArgs(c.watchers)},
			wire.CommandLocate:   {serve: withArgs(c.locate)},
			wire.CommandBackup:   {action: auth.ActionBackup, serve: c.Backups.serve},
			wire.CommandSnapshot: {action: auth.ActionSnapshot, changes: true, serve: c.action(schema.ActionSnapshot)},
			wire.CommandSuspend:  {action: auth.ActionSuspend, changes: true, serve: c.action(schema.ActionSuspend)},
			wire.CommandResume:   {action: auth.ActionResume, changes: true, serve: c.action(schema.ActionResume)},
			wire.CommandShutdown: {action: auth.ActionShutdown, changes: true, serve: c.action(schema.ActionShutdown)},
			wire.CommandTransfer: {action: auth.ActionTransfer, changes: true, serve: withArgs(c.transfer)},
			wire.CommandActivate: {action: auth.ActionActivate, changes: true, serve: withArgs(c.activate)},

			wire.CommandSessions:      {action: auth.ActionListClients, limit: listings, serve: c.listSessions},
			wire.CommandReaders:       {action: auth.ActionListClients, limit: listings, serve: c.listReaders},
			wire.CommandStreams:       {action: auth.ActionListStreams, limit: listings, serve: c.listStreams},
			wire.CommandCloseSessions: {action: auth.ActionCloseSession, changes: true, serve: withArgs(c.closeSessions)},

			wire.CommandAcceptClock: {action: auth.ActionAcceptClock, changes: true, serve: c.acceptClock},
			wire.CommandAcceptLoss:  {action: auth.ActionAcceptLoss, serve: withArgs(c.acceptLoss)},

			wire.CommandConfigGet:     {action: auth.ActionReadConfig, subject: oneValue, limit: configReads, serve: c.readConfig(getValue)},
			wire.CommandConfigList:    {action: auth.ActionReadConfig, subject: valuesByPrefix, limit: configReads, serve: c.readConfig(listValues)},
			wire.CommandConfigHistory: {action: auth.ActionReadConfig, subject: oneValue, limit: configReads, serve: c.readConfig(listChanges)},
			wire.CommandConfigBegin:   {action: auth.ActionChangeConfig, subject: oneValue, serve: c.readConfig(readNothing)},
			wire.CommandConfigChange:  {action: auth.ActionChangeConfig, subject: oneValue, changes: true, repeatable: true, serve: withArgs(c.changeConfig)},

			wire.CommandMembers:       {action: auth.ActionStatus, serve: c.listMembers()},
			wire.CommandAddMember:     {action: auth.ActionChangeMembers, changes: true, serve: c.changeMembers(changes.Add)},
			wire.CommandRemoveMember:  {action: auth.ActionChangeMembers, changes: true, serve: c.changeMembers(changes.Remove)},
			wire.CommandPromoteMember: {action: auth.ActionChangeMembers, changes: true, serve: c.changeMembers(changes.Promote)},
			wire.CommandReplaceMember: {action: auth.ActionChangeMembers, changes: true, serve: c.changeMembers(changes.Replace)},
		},
	}
}

func (c *Commands) status(*request) (any, error) {
	result := wire.StatusResult{Status: c.Status(), Members: map[lockstep.MemberID]string{}, Sites: c.Locator.Sites()}
	result.View, _ = c.View()
	for _, id := range c.Replica.Roster.Members() {
		result.Members[id] = c.Replica.Roster.Address(id).Client
	}
	return result, nil
}

func (c *Commands) watchers(_ *request, args wire.WatchersRequest) (wire.WatchersPage, error) {
	return c.Watchers.list(args)
}

func (c *Commands) action(kind schema.Action) func(*request) (any, error) {
	return func(r *request) (any, error) {
		applied, err := c.turns.act(r.turn, batch.ClusterActionRequest{Action: kind})
		if err == nil && applied.Err != nil {
			err = fmt.Errorf("the leader's snapshot at position %d failed: %w", applied.Position, applied.Err)
		}
		return wire.Applied{Position: applied.Position}, err
	}
}

func (c *Commands) transfer(r *request, args wire.TransferArgs) (lockstep.Handover, error) {
	leader, err := c.Transfer(r.ctx, args.To)
	return lockstep.Handover{From: c.Self, To: leader, Term: c.Status().Term}, err
}

func (c *Commands) activate(r *request, args wire.Activation) (result wire.Applied, _ error) {
	err := c.Changes.Activate(r.ctx, args.Version, func() error {
		applied, err := c.turns.act(r.turn, batch.ClusterActionRequest{Action: schema.ActionActivate, AppVersion: args.Version})
		result.Position = applied.Position
		return err
	})
	return result, err
}

func (c *Commands) acceptClock(r *request) (any, error) { return c.AcceptClock(r.ctx) }

// acceptLoss is for a cluster without a leader, so the operator's client asks each member itself.
func (c *Commands) acceptLoss(r *request, args wire.AcceptLoss) (any, error) {
	if !args.Final {
		err := c.Doubt.AcceptLoss(r.ctx, args.Term)
		if errors.Is(err, members.ErrHasLeader) {
			err = &core.Declined{Reason: err}
		}
		return nil, err
	}
	if c.Doubt.Accepted().Term < args.Term {
		return nil, core.Declinef("member %d has not been told of the loss", c.Self)
	}
	c.Logger.Warn("an operator has accepted that entries may be lost, so the next leader begins a new history", "principal", r.who.Name)
	return nil, c.Doubt.EndDoubt()
}

func (c *Commands) listMembers() func(*request) (any, error) {
	listing := &limit{max: maxChanges, full: fmt.Errorf("%d requests for the members are being answered; try again later", maxChanges)}
	return func(r *request) (any, error) {
		if _, err := c.Leader.Leading(); err != nil {
			return nil, err
		}
		if err := listing.enter(r.client); err != nil {
			return nil, err
		}
		defer listing.leave(r.client)
		defer r.keepAlive()()
		return c.Changes.List(r.ctx)
	}
}

func (c *Commands) changeMembers(goal changes.Goal) func(*request) (any, error) {
	return withArgs(func(r *request, args wire.MemberArgs) (wire.Applied, error) {
		// An attempt that its client has given up must not undo what that client has asked for since.
		position, err := c.Changes.Reach(r.ctx, goal, args, func() error { return c.turns.check(r.turn) })
		return wire.Applied{Position: position}, err
	})
}
