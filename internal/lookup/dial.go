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
)

// maxNames bounds what a Dialer remembers.
const maxNames = 4 * MaxAddresses

// Dialer connects through the settings' DNS server. While a name fails to resolve, it goes where that name led
// last. Any goroutine may use it.
type Dialer struct {
	dialer net.Dialer

	mu sync.Mutex
	// last has an IP address for each name.
	last map[string]string
}

// NewDialer takes the time allowed for one attempt.
func NewDialer(s Settings, timeout time.Duration) *Dialer {
	d := &Dialer{dialer: net.Dialer{Timeout: timeout}, last: map[string]string{}}
	if s.DNSServer != "" {
		d.dialer.Resolver = s.resolver()
	}
	return d
}

// DialContext is that of net.Dialer.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := d.dialer.DialContext(ctx, network, address)
	host, port, _ := net.SplitHostPort(address)
	if err == nil {
		d.remember(host, conn.RemoteAddr())
	} else if _, unresolved := errors.AsType[*net.DNSError](err); unresolved {
		d.mu.Lock()
		last := d.last[host]
		d.mu.Unlock()
		if last != "" {
			conn, lastErr := d.dialer.DialContext(ctx, network, net.JoinHostPort(last, port))
			if lastErr == nil {
				return conn, nil
			}
			err = fmt.Errorf("%w, where the name led last; and now: %s", lastErr, err.Error())
		}
	}
	return conn, err
}

// Listen opens a TCP port. It waits up to 5 s for the host's name to resolve, as that of a new pod may not at once.
func (d *Dialer) Listen(ctx context.Context, address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if _, notIP := netip.ParseAddr(host); err == nil && notIP != nil && host != "" {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		ips, first := d.dialer.Resolver.LookupNetIP(ctx, "ip", host)
		for len(ips) == 0 {
			if !sleep(ctx, minRetry) {
				return nil, fmt.Errorf("%s does not resolve: %w", host, dnsFailure(first, "A or AAAA"))
			}
			ips, _ = d.dialer.Resolver.LookupNetIP(ctx, "ip", host)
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
	if len(d.last) >= maxNames {
		clear(d.last)
	}
	d.last[host] = reached
}
