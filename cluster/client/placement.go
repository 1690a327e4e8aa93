package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/schema"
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

// errNoMatch is a locator's word that no member is in the group and the zone.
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

// round is one try of each member.
type round struct {
	// ranked is tried first. With a group or a zone, nothing else is.
	ranked []string
	// tried and failures are in step.
	tried    []string
	failures []error
}

func (o *round) fail(address string, err error) {
	o.tried, o.failures = append(o.tried, address), append(o.failures, err)
}

// place begins a round by asking the first locator that answers. One that is down has had its try.
func (r *replicas) place(ctx context.Context) (o round) {
	r.mu.Lock()
	cluster, found, fresh := r.cluster, r.found, time.Since(r.placed) < placementAge
	o.ranked = r.ranked
	r.mu.Unlock()
	if fresh || r.anywhere {
		return o
	}
	book, wish := r.dialer.book, wire.ServerRequest{Group: r.wanted.Group, Zone: r.wanted.Zone, Reader: r.wanted.Prefer == 0}
	o.ranked = nil
	var unmatched string
	for _, address := range r.order(r.dialer.addresses(ctx, found)) {
		location, err := r.dialer.locateServer(ctx, cluster, address, wish)
		if err == nil {
			book.located(location)
			// A node that is cut off, has just started or is left over from before a restore may not have heard of
			// the members that are wanted, or of where they are now.
			ranked := r.wanted.rank(location.Replicas, location.View)
			if r.wanted.narrows() && (len(ranked) == 0 || location.Leader == "") {
				o.ranked, unmatched = append(o.ranked, ranked...), address
				continue
			}
			o.ranked = ranked
			r.mu.Lock()
			defer r.mu.Unlock()
			r.ranked, r.placed = o.ranked, time.Now()
			return o
		}
		if r.wanted.narrows() || isSilence(err) {
			o.fail(address, r.excuse(ctx, address, err))
		}
		// A node that will not locate may still serve, and to ask others for a busy one would add to the crowd.
		if isFinal(err) || (refusedWith(err, schema.RefusalBusy) && !r.wanted.narrows()) || ctx.Err() != nil {
			break
		}
	}
	if unmatched != "" && len(o.ranked) == 0 {
		o.fail(unmatched, r.wanted.noMatch())
	}
	return o
}

func isSilence(err error) bool {
	_, failed := errors.AsType[net.Error](err)
	return failed || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func (r *replicas) excuse(ctx context.Context, address string, err error) error {
	r.mu.Lock()
	found := r.found
	r.mu.Unlock()
	if found {
		return err // it ends no search now
	}
	return r.dialer.excuse(ctx, address, err)
}

// next returns the address that a round tries next, or "". It may be one that the round has only just learned.
func (r *replicas) next(ctx context.Context, o round) string {
	candidates := o.ranked
	if !r.wanted.narrows() {
		r.mu.Lock()
		found := r.found
		r.mu.Unlock()
		seeds := r.dialer.seeds(ctx)
		members, _ := r.dialer.book.members()
		rest := slices.Concat(seeds, members)
		// Unranked readers spread by chance. See dialer.addresses for why seeds go first.
		shuffled := rest
		if !found {
			shuffled = rest[:len(seeds)]
		}
		rand.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
		candidates = slices.Concat(candidates, rest)
	}
	return cmp.Or(slices.DeleteFunc(r.order(candidates), func(address string) bool { return slices.Contains(o.tried, address) })...)
}

func (r *replicas) order(addresses []string) []string {
	r.mu.Lock()
	demoted := r.demoted
	r.mu.Unlock()
	return moveLast(r.dialer.book.deadLast(addresses), demoted)
}

// demote has an address tried last, until another has served.
func (r *replicas) demote(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.demoted, r.placed = address, time.Time{}
}

func (r *replicas) served() {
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
