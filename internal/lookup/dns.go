package lookup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
)

// firstResend is how long a query waits for its answer before it is sent again. That doubles each time.
const firstResend = 300 * time.Millisecond

// resolver leaves it to Go to choose between its own resolver and the system's, unless the settings name a server.
func resolver(s lockstep.Lookup) *net.Resolver {
	return &net.Resolver{PreferGo: s.DNSServer != "", Dial: func(ctx context.Context, network, system string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, cmp.Or(dnsServer(s), system))
		if err == nil {
			// The resolver heeds a context's deadline, but would sit out its cancellation.
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}}
}

// resolve returns the first answer to a query, good or bad, and repeats the query while there is none. A resolver would
// wait 5 s before it did so itself, which is all the time that a caller has. Earlier queries go on, since the server
// may only be slow. Each has a resolver of its own, since one resolver merges those that are alike.
func resolve[T any](ctx context.Context, s lockstep.Lookup, query func(context.Context, *net.Resolver) ([]T, error)) ([]T, error) {
	var (
		asking  sync.WaitGroup
		first   sync.Once
		records []T
		err     error
	)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for wait := firstResend; ; wait *= 2 {
		asking.Go(func() {
			found, failure := query(ctx, resolver(s))
			first.Do(func() { records, err = found, failure })
			cancel()
		})
		if !dial.Pause(ctx, wait) {
			asking.Wait()
			return records, err
		}
	}
}

// readDNS leaves the targets of SRV records as names, to be resolved at each dial. Their priorities and weights
// mean nothing here, where any member will do.
func readDNS(ctx context.Context, s lockstep.Lookup) ([]string, error) {
	var found []string
	if name, port, err := net.SplitHostPort(s.DNS); err == nil {
		hosts, err := resolve(ctx, s, func(ctx context.Context, r *net.Resolver) ([]string, error) { return r.LookupHost(ctx, name) })
		if err != nil {
			return nil, dnsFailure(err, "A or AAAA")
		}
		for _, host := range hosts {
			found = append(found, net.JoinHostPort(host, port))
		}
		return tidy(found)
	}
	records, err := resolve(ctx, s, func(ctx context.Context, r *net.Resolver) ([]*net.SRV, error) {
		_, records, err := r.LookupSRV(ctx, "", "", s.DNS)
		return records, err
	})
	// If only some of the records are malformed, the others come with the error.
	if err != nil && len(records) == 0 {
		return nil, dnsFailure(err, "SRV")
	}
	for _, record := range records {
		if record.Target != "." {
			found = append(found, net.JoinHostPort(record.Target, strconv.Itoa(int(record.Port))))
		}
	}
	return tidy(found)
}

// dnsFailure leaves out the server, which the resolver takes for the system's whatever was dialled.
func dnsFailure(err error, records string) error {
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("no %s records: %s", records, failure.Err)
	}
	return err
}
