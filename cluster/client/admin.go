package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

type (
	// MemberID names a node.
	MemberID = ids.Member
	// Position is the index of an entry in the log.
	Position = ids.Position
	// MemberStatus is what a node says of itself: its ID, Role, Address and Term; its CommitPosition,
	// AppliedPosition and FirstPosition; the ImagePosition and ImageDigest of its newest snapshot; and
	// whether it is Ready and Suspended.
	MemberStatus = wire.MemberStatus
	// SiteStatus is another site's Name, its View, when that was Heard, and the Error of a site that cannot be reached.
	SiteStatus = wire.SiteStatus
	// Role is what a member does in the present term.
	Role = wire.Role
)

// The roles.
const (
	Leader      = wire.Leader
	Follower    = wire.Follower
	NonVoter    = wire.NonVoter
	Unreachable = wire.Unreachable
)

// ClusterStatus is what the members say of themselves.
type ClusterStatus struct {
	// Leader is 0 if no reachable member leads.
	Leader MemberID `json:"leader"`
	// Members is in id order.
	Members []MemberStatus `json:"members"`
	// View is the leader's, or else the newest that any member has.
	View View `json:"view"`
	// Sites has the latest that any member has heard of each other site, in the order of their names.
	Sites []SiteStatus `json:"sites,omitempty"`
}

// Status asks each member once, and needs no leader, nor an admin. It returns ErrUnavailable if none answers,
// unless the cause is one that no wait mends, such as the client's TLS settings or the cluster's name.
// A node that is left over from before a restore counts as unreachable, if any of the restored cluster answers.
func Status(ctx context.Context, config Config) (ClusterStatus, error) {
	d, err := newDialer(config)
	if err != nil {
		return ClusterStatus{}, err
	}
	defer d.close()
	responses, asked, err := d.askSeeds(ctx, config.Cluster)
	members, _ := byMember(responses)
	if len(members) == 0 && (isSecurityFault(err) || isStranger(err)) {
		return ClusterStatus{}, err
	} else if len(members) == 0 {
		return ClusterStatus{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	var all, others []string
	for _, m := range members {
		if m.Address == "" {
			continue
		}
		if all = append(all, m.Address); m.Role == Unreachable && !slices.Contains(asked, m.Address) {
			others = append(others, m.Address)
		}
	}
	d.book.greeted(greeting{cluster: config.Cluster, addresses: slices.Sorted(slices.Values(all))})
	more, _ := d.askStatus(ctx, config.Cluster, others) // they stay Unreachable
	members, answers := byMember(append(responses, more...))

	status := ClusterStatus{Members: slices.SortedFunc(maps.Values(members), func(a, b MemberStatus) int { return cmp.Compare(a.ID, b.ID) })}
	for _, m := range status.Members {
		// A deposed leader may not know it yet.
		if m.Role == Leader && m.Term > members[status.Leader].Term {
			status.Leader = m.ID
		}
	}
	status.View, status.Sites = newestView(answers, status.Leader), newestSites(answers)
	return status, nil
}

// askSeeds asks the addresses that are only remembered if no seed answers, since one of them may have left.
func (d *dialer) askSeeds(ctx context.Context, cluster string) (responses []wire.StatusResult, asked []string, err error) {
	asked = d.seeds(ctx)
	if responses, err = d.askStatus(ctx, cluster, asked); len(asked) == 0 {
		err = d.noAddress()
	}
	if len(responses) > 0 || d.book.cache == nil {
		return responses, asked, err
	}
	cached := slices.DeleteFunc(d.addresses(ctx, false), func(address string) bool { return slices.Contains(asked, address) })
	responses, cachedErr := d.askStatus(ctx, cluster, cached)
	return responses, slices.Concat(asked, cached), errors.Join(err, cachedErr)
}

// askStatus returns the responses that there were, and the failures of the rest.
func (d *dialer) askStatus(ctx context.Context, cluster string, addresses []string) ([]wire.StatusResult, error) {
	responses, errs := make([]wire.StatusResult, len(addresses)), make([]error, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			errs[i] = d.excuse(ctx, address, request{command: wire.CommandStatus}.toMember(ctx, d, cluster, address, &responses[i]))
		})
	}
	asking.Wait()
	return slices.DeleteFunc(responses, func(r wire.StatusResult) bool { return r.Status.ID == 0 }), errors.Join(errs...)
}

// byMember has those that have answered, along with the members that they name.
func byMember(responses []wire.StatusResult) (map[MemberID]MemberStatus, map[MemberID]wire.StatusResult) {
	var latest wire.StatusResult
	for _, response := range responses {
		if response.Status.History.Incarnation > latest.Status.History.Incarnation {
			latest = response
		}
	}
	// A restored member that still replays has the old history too, but not the old directories' incarnation.
	responses = slices.DeleteFunc(slices.Clone(responses), func(r wire.StatusResult) bool {
		return r.View.Cluster == latest.View.Cluster && r.View.Incarnation != latest.View.Incarnation &&
			r.Status.History.Incarnation < latest.Status.History.Incarnation
	})
	// Where two name different addresses for a member, one has yet to hear of its move.
	slices.SortStableFunc(responses, func(a, b wire.StatusResult) int { return cmp.Compare(b.View.Version, a.View.Version) })
	members, answers := map[MemberID]MemberStatus{}, map[MemberID]wire.StatusResult{}
	for _, response := range responses {
		for id, address := range response.Members {
			if _, known := members[id]; !known {
				members[id] = MemberStatus{ID: id, Role: Unreachable, Address: address}
			}
		}
		members[response.Status.ID], answers[response.Status.ID] = response.Status, response
	}
	return members, answers
}

// Snapshot has every member write an image at one position, and returns that once the leader has.
func Snapshot(ctx context.Context, config Config) (Position, error) {
	return act(ctx, config, wire.CommandSnapshot)
}

// Suspend holds back messages, new sessions and timers until Resume. Sessions do not expire meanwhile.
// It lasts across failovers and restarts.
func Suspend(ctx context.Context, config Config) (Position, error) {
	return act(ctx, config, wire.CommandSuspend)
}

// Resume ends a suspension.
func Resume(ctx context.Context, config Config) (Position, error) {
	return act(ctx, config, wire.CommandResume)
}

// Shutdown has every running member write an image at one position, and stop there even if that fails.
// Sessions stay open, and go on when the members are started again. A member that is cut off, or far
// behind, may miss it. Unlike the other requests it is not repeated if the leader fails meanwhile,
// since that could stop a cluster that has just been restarted.
func Shutdown(ctx context.Context, config Config) (Position, error) {
	return act(ctx, config, wire.CommandShutdown)
}

func act(ctx context.Context, config Config, command string) (Position, error) {
	var applied wire.Applied
	err := request{command: command, once: command == wire.CommandShutdown}.toLeader(ctx, config, &applied)
	return applied.Position, err
}
