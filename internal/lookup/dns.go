package lookup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/lockstep-rsm/lockstep"
)

func resolver(s lockstep.Lookup) *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, system string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, cmp.Or(dnsServer(s), system))
		if err == nil {
			// The resolver heeds a context's deadline, but would sit out its cancellation.
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}}
}

// readDNS leaves the targets of SRV records as names, to be resolved at each dial. Their priorities and weights
// mean nothing here, where any member will do.
func readDNS(ctx context.Context, s lockstep.Lookup) ([]string, error) {
	var found []string
	if name, port, err := net.SplitHostPort(s.DNS); err == nil {
		hosts, err := resolver(s).LookupHost(ctx, name)
		if err != nil {
			return nil, dnsFailure(err, "A or AAAA")
		}
		for _, host := range hosts {
			found = append(found, net.JoinHostPort(host, port))
		}
		return tidy(found)
	}
	_, records, err := resolver(s).LookupSRV(ctx, "", "", s.DNS)
	if err != nil {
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
