package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

type (
	// MemberID names a member within its cluster. See [lockstep.MemberID].
	MemberID = lockstep.MemberID
	// Position is the index of an entry in the log. See [lockstep.Position].
	Position = lockstep.Position
	// MemberStatus is what a node says of itself. See [lockstep.MemberStatus].
	MemberStatus = lockstep.MemberStatus
	// SiteStatus is what a node knows of another site. See [lockstep.SiteStatus].
	SiteStatus = lockstep.SiteStatus
	// Role is what a member does in the present term. See [lockstep.Role].
	Role = lockstep.Role
)

// The roles.
const (
	Leader      = lockstep.Leader
	Follower    = lockstep.Follower
	NonVoter    = lockstep.NonVoter
	Unreachable = lockstep.Unreachable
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
	c, err := newConnector(config)
	if err != nil {
		return ClusterStatus{}, err
	}
	defer c.close()
	return c.status(ctx)
}

func (c *connector) status(ctx context.Context) (ClusterStatus, error) {
	responses, asked, err := c.askSeeds(ctx)
	members, _ := byMember(responses)
	if len(members) == 0 && dial.Classify(err) == dial.Mismatch {
		return ClusterStatus{}, err
	} else if len(members) == 0 {
		return ClusterStatus{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	var all, others []string
	for _, m := range members {
		if m.Address == "" {
			continue
		}
		all = append(all, m.Address)
		if m.Role == Unreachable && !slices.Contains(asked, m.Address) {
			others = append(others, m.Address)
		}
	}
	c.discovery.recordGreeting(greeting{cluster: c.cluster, addresses: slices.Sorted(slices.Values(all))})
	more, _ := c.askStatus(ctx, others) // they stay Unreachable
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
func (c *connector) askSeeds(ctx context.Context) (responses []wire.StatusResult, asked []string, err error) {
	asked = c.seeds(ctx)
	responses, err = c.askStatus(ctx, asked)
	if len(asked) == 0 {
		err = dial.NoAddress(c.discovery.source)
	}
	if len(responses) > 0 || c.discovery.cache == nil {
		return responses, asked, err
	}
	cached := slices.DeleteFunc(c.addresses(ctx, false), func(address string) bool { return slices.Contains(asked, address) })
	responses, cachedErr := c.askStatus(ctx, cached)
	return responses, slices.Concat(asked, cached), errors.Join(err, cachedErr)
}

// askStatus returns the responses that there were, and the failures of the rest.
func (c *connector) askStatus(ctx context.Context, addresses []string) ([]wire.StatusResult, error) {
	responses, errs := make([]wire.StatusResult, len(addresses)), make([]error, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			errs[i] = c.ignoreStaleAddress(ctx, address, c.call(ctx, address, wire.CommandStatus, nil, &responses[i]))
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

func newestView(answers map[MemberID]wire.StatusResult, leader MemberID) (view View) {
	if leader != 0 {
		return answers[leader].View
	}
	for _, answer := range answers {
		if answer.View.Version >= view.Version {
			view = answer.View
		}
	}
	return view
}

// newestSites goes by the members' clocks, which is good enough for what is only shown.
func newestSites(answers map[MemberID]wire.StatusResult) []SiteStatus {
	sites := map[string]SiteStatus{}
	for _, answer := range answers {
		for _, site := range answer.Sites {
			if best, known := sites[site.Name]; !known || site.Heard.After(best.Heard) {
				sites[site.Name] = site
			}
		}
	}
	return slices.SortedFunc(maps.Values(sites), func(a, b SiteStatus) int { return cmp.Compare(a.Name, b.Name) })
}
