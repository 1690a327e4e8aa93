package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// placementAge is how long one answer of a locator serves a reader's new connections.
const placementAge = time.Second

// ReplicaConfig says which members serve streams and queries. With the zero value, any may, and the least
// loaded that is caught up is tried first.
type ReplicaConfig struct {
	// Group and Zone, where they are set, leave out every member whose own config does not name them.
	Group string `yaml:"group,omitempty"`
	Zone  string `yaml:"zone,omitempty"`
	// Prefer is a member to try first, whatever its load.
	Prefer MemberID `yaml:"prefer,omitempty"`
}

func (c ReplicaConfig) validate() error {
	for _, field := range [][2]string{{"replica.group", c.Group}, {"replica.zone", c.Zone}} {
		if err := wire.CheckLabel(field[0], field[1]); err != nil && field[1] != "" {
			return err
		}
	}
	return nil
}

func (c ReplicaConfig) narrows() bool { return c.Group != "" || c.Zone != "" }

// rank puts the members that are not caught up last: they can still answer a stale query, and may catch up meanwhile.
func (c ReplicaConfig) rank(caughtUp []wire.Replica, view View) (addresses []string) {
	for _, r := range caughtUp {
		addresses = append(addresses, r.Address)
	}
	for _, m := range view.Members {
		switch {
		case m.Address == "" || (c.Zone != "" && m.Zone != c.Zone) || (c.Group != "" && !slices.Contains(m.Groups, c.Group)):
		case m.ID == c.Prefer:
			addresses = slices.Insert(addresses, 0, m.Address)
		default:
			addresses = append(addresses, m.Address)
		}
	}
	return addresses
}

// errNoMatch is a locator's answer that no member is in the group and the zone.
var errNoMatch = errors.New("no member is known to be in")

func (c ReplicaConfig) noMatch() error {
	var wanted []string
	if c.Group != "" {
		wanted = append(wanted, "the group "+c.Group)
	}
	if c.Zone != "" {
		wanted = append(wanted, "the zone "+c.Zone)
	}
	return fmt.Errorf("%w %s", errNoMatch, strings.Join(wanted, " and "))
}

// locate returns the members to try first, from the first locator that answers. With a group or a zone, no others are
// tried. A locator that is down is among the failures, so that the round does not wait for it a second time.
func (r *replicaFinder) locate(ctx context.Context) (ranked []string, failures []dial.Failure) {
	r.mu.Lock()
	cluster, found, fresh, previous := r.cluster, r.found, time.Since(r.rankedAt) < placementAge, r.ranked
	r.mu.Unlock()
	if fresh || r.anywhere {
		return previous, nil
	}
	request := wire.ServerRequest{Group: r.wanted.Group, Zone: r.wanted.Zone, Reader: r.wanted.Prefer == 0}
	var unmatched string
	try := func(ctx context.Context, address string) error {
		location, err := r.connector.locateServer(ctx, cluster, address, request)
		if err != nil {
			// A node that will not locate may still serve.
			if r.wanted.narrows() || isSilence(err) {
				failures = append(failures, dial.Failure{Address: address, Err: r.ignoreStaleAddress(ctx, address, err)})
			}
			if dial.Classify(err) == dial.Busy && !r.wanted.narrows() {
				return dial.Stop(err) // to ask the others would add to the load
			}
			return err
		}
		r.connector.discovery.recordLocation(location)
		offered := r.wanted.rank(location.Replicas, location.View)
		// A node that is cut off, has just started or is left over from before a restore may not have heard of
		// the members that are wanted, or of where they are now.
		if r.wanted.narrows() && (len(offered) == 0 || location.Leader == "") {
			ranked, unmatched = append(ranked, offered...), address
			return errNoMatch
		}
		ranked = offered
		return nil
	}
	addresses := r.order(r.connector.addresses(ctx, found))
	served, _, _ := dial.Search{Addresses: func(context.Context) []string { return addresses }, Try: try}.Round(ctx)
	if served {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.ranked, r.rankedAt = ranked, time.Now()
	} else if unmatched != "" && len(ranked) == 0 {
		failures = append(failures, dial.Failure{Address: unmatched, Err: r.wanted.noMatch()})
	}
	return ranked, failures
}

func isSilence(err error) bool {
	_, failed := errors.AsType[net.Error](err)
	return failed || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// candidates returns the ranked members, followed by all others unless a group or a zone is wanted.
func (r *replicaFinder) candidates(ctx context.Context, ranked []string) []string {
	if r.wanted.narrows() {
		return r.order(ranked)
	}
	seeds := r.connector.seeds(ctx)
	members, _ := r.connector.discovery.members()
	rest := slices.Concat(seeds, members)
	// Unranked readers spread by chance. See connector.addresses for why seeds go first.
	shuffled := rest
	if !r.hasFound() {
		shuffled = rest[:len(seeds)]
	}
	rand.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	return r.order(slices.Concat(ranked, rest))
}

func (r *replicaFinder) order(addresses []string) []string {
	r.mu.Lock()
	demoted := r.demoted
	r.mu.Unlock()
	return moveLast(r.connector.discovery.failedLast(addresses), demoted)
}

// demote has an address tried last, until another has served.
func (r *replicaFinder) demote(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.demoted, r.rankedAt = address, time.Time{}
}

func (r *replicaFinder) clearDemotion() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.demoted = ""
}

func moveLast(addresses []string, last string) []string {
	if i := slices.Index(addresses, last); i >= 0 {
		return append(slices.Delete(addresses, i, i+1), last)
	}
	return addresses
}
