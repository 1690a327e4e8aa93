// Package lookup finds the client addresses of a cluster's members, for nodes and clients alike: in a list, a
// watched file, DNS or an address server. An address is only a place to ask. Whoever dials it still checks
// who answers, and Raft alone says who is a member.
package lookup

import (
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

const (
	defaultInterval = 10 * time.Second
	minInterval     = 100 * time.Millisecond
	maxInterval     = 24 * time.Hour
)

// kinds is in order of precedence.
var kinds = []string{"file", "dns", "url", "list"}

// HasSource reports whether addresses can come from anywhere but the list.
func HasSource(s lockstep.Lookup) bool { return s.File != "" || s.DNS != "" || s.URL != "" }

// Validate returns the first fault. The list's key is for messages, and its addresses are the caller's to check.
func Validate(s lockstep.Lookup, listKey string, list []string) error {
	given := map[string]bool{"file": s.File != "", "dns": s.DNS != "", "url": s.URL != "", "list": len(list) > 0}
	switch source := strings.ToLower(s.Source); {
	case source == "" || given[source]:
	case source == "list":
		return settings.Bad("lookup.source", "it is list, and %s is empty", listKey)
	case slices.Contains(kinds, source):
		return settings.Bad("lookup.source", "it is %s, and lookup.%[1]s is not set", source)
	default:
		return settings.Bad("lookup.source", "%q is not one of %s", s.Source, strings.Join(kinds, ", "))
	}
	if _, err := canonical(s.DNS); err != nil && s.DNS != "" && !isName(strings.ToLower(s.DNS)) {
		return settings.Bad("lookup.dns", "%q is neither a name and port such as nodes.example:7400, nor an SRV name such as _lockstep._tcp.example", s.DNS)
	}
	// The value is not shown, since it may hold a password.
	if u, err := url.Parse(s.URL); s.URL != "" && (err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https")) {
		return settings.Bad("lookup.url", "it is not a URL such as https://registry.example/equities")
	}
	if server, err := netip.ParseAddrPort(dnsServer(s)); s.DNSServer != "" && (err != nil || server.Port() == 0) {
		return settings.Bad("lookup.dns_server", "%q is not an IP address such as 10.0.0.2 or 10.0.0.2:53", s.DNSServer)
	}
	if s.Interval != 0 && (s.Interval < minInterval || s.Interval > maxInterval) {
		return settings.Bad("lookup.interval", "%v is not from %v to %v", s.Interval, minInterval, maxInterval)
	}
	return nil
}

func dnsServer(s lockstep.Lookup) string {
	if _, err := netip.ParseAddr(s.DNSServer); err == nil {
		return net.JoinHostPort(s.DNSServer, "53")
	}
	return s.DNSServer
}

func uses(s lockstep.Lookup, kind string) bool {
	return s.Source == "" || strings.EqualFold(s.Source, kind)
}
