package lookup

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
)

const (
	// maxNames bounds what a Dialer remembers.
	maxNames = 4 * MaxAddresses
	// silenceRest is how long a name is not waited for, after it has had no answer in time.
	silenceRest = 5 * time.Second
)

// Dialer connects through the settings' DNS server. While a name fails to resolve, it goes where that name led
// last. Any goroutine may use it.
type Dialer struct {
	settings lockstep.Lookup
	dialer   net.Dialer

	mu    sync.Mutex
	names map[string]knownName
}

// knownName has the IP address that a name led to last, and when it last had no answer in time.
type knownName struct {
	ip       string
	silentAt time.Time
}

// NewDialer takes the time allowed for one attempt.
func NewDialer(s lockstep.Lookup, timeout time.Duration) *Dialer {
	d := &Dialer{settings: s, dialer: net.Dialer{Timeout: timeout}, names: map[string]knownName{}}
	if s.DNSServer != "" {
		d.dialer.Resolver = resolver(s)
	}
	return d
}

// DialContext is that of net.Dialer. A silent server may use up all of a caller's time, and so the next
// dials go first to where the name led last.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	d.mu.Lock()
	last := d.names[host]
	d.mu.Unlock()
	var lastErr error
	if time.Since(last.silentAt) < silenceRest {
		conn, err := d.dialer.DialContext(ctx, network, net.JoinHostPort(last.ip, port))
		if err == nil || ctx.Err() != nil {
			return conn, err
		}
		lastErr = err
	}
	conn, err := d.dialer.DialContext(ctx, network, address)
	if err == nil {
		d.remember(host, conn.RemoteAddr())
		return conn, nil
	}
	failure, unresolved := errors.AsType[*net.DNSError](err)
	if !unresolved || last.ip == "" {
		return nil, err
	}
	if lastErr == nil {
		// If that address has just failed, the rest is not renewed: the member may have moved.
		if failure.IsTimeout {
			d.noteSilence(host)
		}
		conn, lastErr = d.dialer.DialContext(ctx, network, net.JoinHostPort(last.ip, port))
		if lastErr == nil {
			return conn, nil
		}
	}
	return nil, fmt.Errorf("%w, where the name led last; and now: %s", lastErr, err.Error())
}

func (d *Dialer) noteSilence(host string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if name, known := d.names[host]; known {
		name.silentAt = time.Now()
		d.names[host] = name
	}
}

// Listen opens a TCP port. It waits up to 5 s for the host's name to resolve, as that of a new pod may not at once.
func (d *Dialer) Listen(ctx context.Context, address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if _, notIP := netip.ParseAddr(host); err == nil && notIP != nil && host != "" {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		query := func(ctx context.Context, r *net.Resolver) ([]netip.Addr, error) {
			return r.LookupNetIP(ctx, "ip", host)
		}
		ips, first := resolve(ctx, d.settings, query)
		for len(ips) == 0 {
			if !dial.Pause(ctx, minRetry) {
				return nil, fmt.Errorf("%s does not resolve: %w", host, dnsFailure(first, "A or AAAA"))
			}
			ips, _ = resolve(ctx, d.settings, query)
		}
		// Like net.Listen, it prefers IPv4.
		ip := ips[max(slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.Unmap().Is4() }), 0)]
		address = net.JoinHostPort(ip.Unmap().String(), port)
	}
	return net.Listen("tcp", address)
}

func (d *Dialer) remember(host string, remote net.Addr) {
	reached, _, _ := net.SplitHostPort(remote.String())
	if host == reached {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.names) >= maxNames {
		clear(d.names)
	}
	d.names[host] = knownName{ip: reached}
}
