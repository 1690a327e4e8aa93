package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep/internal/watch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

type (
	// WatchTopic is what a watch is on.
	WatchTopic = watch.Topic
	// WatcherStatus is what a member knows of one watcher: its Name, Principal and Address, and Since when it has been
	// there; the first few Names that it watches, of NameCount; its Standing; the Version that it last acked, and the
	// last Pushed; the Retries of a push that it has not answered; and, until its next ack, the version that it last
	// Rejected, with its Reason. Name and Reason are the watcher's own text.
	WatcherStatus = wire.Watcher
)

// The topics.
const (
	ConfigTopic = watch.Config
	ViewTopic   = watch.View
)

// The standings of a watcher. One is pending until it has answered for its member's latest change to what it watches.
const (
	WatcherPending  = watch.Pending
	WatcherAccepted = watch.Accepted
	WatcherRejected = watch.Rejected
)

// MemberWatchers is one member's part of a topic's watchers.
type MemberWatchers struct {
	Member MemberID `json:"member"`
	// Error says why the member has not answered, if it has not.
	Error string `json:"error,omitempty"`
	// Version is the topic's, on that member.
	Version  uint64          `json:"version"`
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
	status, err := c.status(ctx)
	if err != nil {
		return nil, err
	}
	members, errs := make([]MemberWatchers, len(status.Members)), make([]error, len(status.Members))
	var asking sync.WaitGroup
	for i, m := range status.Members {
		asking.Go(func() {
			members[i] = MemberWatchers{Member: m.ID, Watchers: []WatcherStatus{}}
			errs[i] = c.askWatchers(ctx, m.Address, topic, &members[i])
			if errs[i] != nil {
				members[i].Error = errs[i].Error()
			}
		})
	}
	asking.Wait()
	if slices.Contains(errs, nil) {
		return members, nil
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, ErrDenied) || errors.Is(err, ErrDeclined) }); i >= 0 {
		return nil, errs[i]
	}
	return nil, fmt.Errorf("%w: %w", ErrUnavailable, errors.Join(errs...))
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
