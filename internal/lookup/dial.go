package lookup

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// maxNames bounds what a Dialer remembers.
const maxNames = 4 * MaxAddresses

// Dialer connects through the settings' DNS server. While a name fails to resolve, it goes where that name led
// last. Any goroutine may use it.
type Dialer struct {
	dialer net.Dialer

	mu   sync.Mutex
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
	if err == nil {
		d.remember(address, conn.RemoteAddr().String())
	} else if _, unresolved := errors.AsType[*net.DNSError](err); unresolved {
		d.mu.Lock()
		last := d.last[address]
		d.mu.Unlock()
		if last != "" {
			conn, lastErr := d.dialer.DialContext(ctx, network, last)
			if lastErr == nil {
				return conn, nil
			}
		}
	}
	return conn, err
}

func (d *Dialer) remember(address, reached string) {
	if address == reached {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.last) >= maxNames {
		clear(d.last)
	}
	d.last[address] = reached
}
