package client

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/lookup"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const dialTimeout = time.Second

// connector is a Config made ready for use: it knows where the nodes may be, and opens connections to them with the
// config's credentials. Each session, reader, subscription, watch and operator's request has one. Any goroutine may use it.
type connector struct {
	dialer    dial.Dialer
	discovery *discovery
	// cluster, listed and timeout are the config's Cluster, Addresses and ReconnectTimeout.
	cluster string
	listed  []string
	timeout time.Duration
	logger  *slog.Logger
	// listener is nil if the config has none.
	listener *listener
}

// newConnector returns one that must be closed.
func newConnector(config Config) (*connector, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	c := &connector{
		cluster: config.Cluster, listed: slices.Clone(config.Addresses),
		timeout: cmp.Or(config.ReconnectTimeout, defaultReconnectTimeout), logger: cmp.Or(config.Logger, slog.Default()),
	}
	keys, err := pki.Load(config.TLS, pki.Identity{Cluster: config.Cluster}, c.logger)
	if err != nil {
		return nil, err
	}
	if config.Listener != nil {
		c.listener = &listener{callback: config.Listener}
	}
	token := config.Token
	if token == nil {
		token = dial.TokenFile(config.TokenFile)
	}
	shared := config.shared()
	c.discovery = shared.acquire(config, c.logger)
	c.dialer = dial.Dialer{
		Connect: c.connectFunc(config.Dial), Keys: keys, Token: token, Limiter: &shared.limiter, Observe: c.discovery.recordAttempt,
		TrustedNetwork: true, // it is for the nodes to require TLS
	}
	c.discovery.join(c)
	return c, nil
}

func (c *connector) connectFunc(custom dial.Func) dial.Func {
	return func(ctx context.Context, address string) (net.Conn, error) {
		if custom == nil {
			return c.discovery.tcp.DialContext(ctx, "tcp", address)
		}
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		return custom(ctx, address)
	}
}

// close may be called again. A search that is under way can go on, with the addresses that are known.
func (c *connector) close() { c.discovery.leave(c) }

// listen has the listener, if there is one, told of views from now on.
func (c *connector) listen() {
	if c.listener != nil {
		c.discovery.listen(c.listener)
	}
}

// newSearch returns a search with the config's settings. The caller adds what to try, and where.
func (c *connector) newSearch(goal string) dial.Search {
	return dial.Search{Goal: goal, Timeout: c.timeout, Source: c.discovery.source, Logger: c.logger}
}

// seeds are the config's own addresses, or its source's. Nobody may change them.
func (c *connector) seeds(ctx context.Context) []string {
	if !lookup.HasSource(c.discovery.key.lookup) {
		return c.listed // in this config's order, which another that shares the discovery may not have
	}
	c.discovery.awaitSource(ctx)
	return c.discovery.source.Addresses()
}

// addresses is the order in which to look for the leader. Until the cluster has been found, the seeds go
// first: they say which cluster is meant, and the rest only where it was.
func (c *connector) addresses(ctx context.Context, found bool) []string {
	seeds := c.seeds(ctx)
	members, leader := c.discovery.members()
	if found {
		return c.discovery.failedLast(slices.Concat([]string{leader}, members, seeds))
	}
	return c.discovery.failedLast(slices.Concat(seeds, []string{leader}, members))
}

// ignoreStaleAddress turns the error of a foreign node into that of a member that is down, if its address is no seed.
// A remembered address that has passed to someone else is no mistake in the config.
func (c *connector) ignoreStaleAddress(ctx context.Context, address string, err error) error {
	if dial.IsForeign(err) && !slices.Contains(c.seeds(ctx), address) {
		return errors.New(err.Error())
	}
	return err
}

// call asks one node, once.
func (c *connector) call(ctx context.Context, address, command string, args, result any) error {
	return c.dialer.Call(ctx, address, dial.Request{Cluster: c.cluster, Command: command, Args: args}, result)
}

// locateServer asks one node's locator, once.
func (c *connector) locateServer(ctx context.Context, cluster, address string, wanted wire.ServerRequest) (location wire.ServerLocation, _ error) {
	request, err := dial.LocatorRequest(cluster, wire.LocatorRequest{Kind: wire.KindServer}, wanted)
	if err == nil {
		err = c.dialer.Call(ctx, address, request, &location)
	}
	if err == nil {
		err = wire.CheckView(location.View)
	}
	return location, err
}
