package client

import (
	"context"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

type (
	// WatchTopic is what a watch is on. See [lockstep.WatchTopic].
	WatchTopic = lockstep.WatchTopic
	// WatcherStatus is what a member knows of one watcher. See [lockstep.WatcherStatus].
	WatcherStatus = lockstep.WatcherStatus
)

// The topics.
const (
	ConfigTopic = lockstep.ConfigTopic
	ViewTopic   = lockstep.ViewTopic
)

// The standings of a watcher. One is pending until it has answered for its member's latest change to what it watches.
const (
	WatcherPending  = lockstep.WatcherPending
	WatcherAccepted = lockstep.WatcherAccepted
	WatcherRejected = lockstep.WatcherRejected
)

// MemberWatchers is one member's part of a topic's watchers.
type MemberWatchers struct {
	// Member is the one that was asked.
	Member MemberID `json:"member"`
	// Error says why the member has not answered, if it has not.
	Error string `json:"error,omitempty"`
	// Version is the topic's, on that member.
	Version uint64 `json:"version"`
	// Watchers are those that are connected to it.
	Watchers []WatcherStatus `json:"watchers"`
}

// Watchers asks each member, once, who watches a topic there. It is for admins, needs no leader, and fails only
// if no member answers. A watcher that has no connection just then is on no list.
func Watchers(ctx context.Context, config Config, topic WatchTopic) ([]MemberWatchers, error) {
	c, err := newConnector(config)
	if err != nil {
		return nil, err
	}
	defer c.close()
	return askEachMember(ctx, c, func(m MemberStatus) (MemberWatchers, error) {
		member := MemberWatchers{Member: m.ID, Watchers: []WatcherStatus{}}
		err := c.askWatchers(ctx, m.Address, topic, &member)
		if err != nil {
			member.Error = err.Error()
		}
		return member, err
	})
}

func (c *connector) askWatchers(ctx context.Context, address string, topic WatchTopic, into *MemberWatchers) error {
	for args := (wire.WatchersRequest{Topic: topic}); ; {
		var page wire.WatchersPage
		if err := c.call(ctx, address, wire.CommandWatchers, args, &page); err != nil {
			return err
		}
		into.Version, into.Watchers = page.Version, append(into.Watchers, page.Watchers...)
		if !page.More || len(page.Watchers) == 0 {
			return nil
		}
		args.After = page.Watchers[len(page.Watchers)-1].ID
	}
}
