package cluster

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/settings"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	maxMembers     = 9
	maxClusterName = 128
	year           = 365 * 24 * time.Hour
)

// validate returns the first fault of a config that has its defaults.
func (c Config) validate() error {
	if c.Dir == "" {
		return settings.Bad("dir", "a data directory is required")
	}
	if len(c.Cluster) > maxClusterName {
		return settings.Bad("cluster", "the name may have %d bytes at most", maxClusterName)
	}
	return cmp.Or(
		c.validateSecurity(),
		c.validateMembers(),
		c.validateDiscovery(),
		c.validateListenHost(),
		c.validateHTTP(),
		c.Streams.validate(),
		c.validateArchive(),
		within("max_unauthenticated", c.MaxUnauthenticated, 16, 16_384),
		within("max_watchers", c.MaxWatchers, 1, math.MaxInt32),
		within("election_timeout", c.ElectionTimeout, 30*time.Millisecond, time.Minute),
		within("session_timeout", c.SessionTimeout, 200*time.Millisecond, year),
		within("stall_timeout", c.StallTimeout, 100*time.Millisecond, year),
		within("snapshot_bytes", c.SnapshotBytes, 1<<10, math.MaxInt64),
		within("max_lag_bytes", c.MaxLagBytes, 1<<20, math.MaxInt64),
		within("min_free_bytes", c.MinFreeBytes, 1<<20, 1<<50),
		validateLimits(c.Limits),
	)
}

func validateLimits(l Limits) (err error) {
	for _, limit := range batch.AllLimits(&l) {
		err = cmp.Or(err, within("limits."+limit.Key, *limit.Value, limit.Least, limit.Most))
	}
	return err
}

func within[T int64 | time.Duration](key string, value, least, most T) error {
	switch {
	case value < least:
		return settings.Bad(key, "%v is below the least allowed, %v", value, least)
	case value > most:
		return settings.Bad(key, "%v is above the most allowed, %v", value, most)
	}
	return nil
}

func (c Config) validateMembers() error {
	switch {
	case len(c.Members) == 0 && c.ID == 0:
		return settings.Bad("id", "an id of 1 or above is required of a node that has peers")
	case len(c.Members) == 0:
		return within("id", int64(min(c.ID, math.MaxInt64)), 1, int64(ids.MaxMember))
	case len(c.Members) > maxMembers:
		return settings.Bad("members", "a cluster may have %d at most", maxMembers)
	case len(c.Members) > 1 && c.Cluster == "":
		return settings.Bad("cluster", "a name is required when there are several members")
	}
	var seen []string
	var listed []MemberID
	for i, m := range c.Members {
		key := fmt.Sprintf("members[%d].", i)
		if m.ID == 0 {
			return settings.Bad(key+"id", "an id of 1 or above is required")
		}
		if m.ID > ids.MaxMember {
			return settings.Bad(key+"id", "an id may be %d at most", ids.MaxMember)
		}
		if slices.Contains(listed, m.ID) {
			return settings.Bad(key+"id", "two members have id %d", m.ID)
		}
		listed = append(listed, m.ID)
		if err := c.validateAddress(key+"client_address", m.ClientAddress, &seen); err != nil {
			return err
		}
		if len(c.Members) > 1 || m.PeerAddress != "" {
			if err := c.validateAddress(key+"peer_address", m.PeerAddress, &seen); err != nil {
				return err
			}
		}
	}
	if !slices.Contains(listed, c.ID) {
		slices.Sort(listed)
		return settings.Bad("id", "it must be one of the members' ids %v, and is %d", listed, c.ID)
	}
	return nil
}

func (c Config) validateAddress(key, address string, seen *[]string) error {
	if host, err := settings.CheckAddress(key, address); err == nil && net.ParseIP(host).IsUnspecified() && !c.alone() {
		return settings.Bad(key, "others cannot connect to %q; give the address at which they reach the node", address)
	}
	return c.validateListening(key, address, seen)
}

// validateListening is enough for an address that no member dials.
func (c Config) validateListening(key, address string, seen *[]string) error {
	host, err := settings.CheckAddress(key, address)
	local := isLocal(host)
	switch {
	case err != nil:
		return err
	case !wire.IsAddress(address):
		return settings.Bad(key, "%.80q is too long, or has a space or a character beyond ASCII", address)
	case slices.Contains(*seen, address):
		return settings.Bad(key, "%q is used twice", address)
	case !local && !c.mayLeaveLoopback():
		return settings.Bad(key, "%q "+beyondLoopback, address)
	case !local && c.takesTokens() && !c.hasTLS():
		return settings.Bad(key, "%q is beyond loopback, where tokens need a tls section, even on a trusted network", address)
	}
	*seen = append(*seen, address)
	return nil
}

func isLocal(host string) bool {
	return net.ParseIP(host).IsLoopback() || strings.EqualFold(host, "localhost")
}
