package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

// Free ports are taken from below the range that systems use for outgoing connections, so that none of
// those takes the port of a node while it is down.
const (
	firstFreePort = 20000
	freePorts     = 12000
	portAttempts  = 100
)

func listenOnFreePort(env environment.Environment) (listener net.Listener, err error) {
	for range portAttempts {
		listener, err = env.Listen(fmt.Sprintf("127.0.0.1:%d", firstFreePort+rand.N(freePorts)))
		if err == nil {
			return listener, nil
		}
	}
	return nil, fmt.Errorf("no free port on loopback: %w", err)
}

// listeners are a node's open ports, and its view of everyone's.
type listeners struct {
	clients, peers net.Listener
	addresses      map[MemberID]members.Address
}

func (l listeners) close() error {
	if l.peers == nil {
		return l.clients.Close()
	}
	return errors.Join(l.clients.Close(), l.peers.Close())
}

// listen opens the node's ports. Found is where a member said, just before the start, that the members are.
func (n *nodeRun) listen(found map[MemberID]members.Address) (l listeners, err error) {
	c := n.config
	l.addresses = map[MemberID]members.Address{}
	for _, id := range n.dir.Identity.Founders {
		l.addresses[id] = members.Address{}
	}
	for _, m := range c.Members {
		l.addresses[m.ID] = members.Address{Client: m.ClientAddress, Peer: m.PeerAddress}
	}
	for id, address := range found {
		if address.Peer != "" {
			l.addresses[id] = address
		}
	}
	self := c.self()
	if self.ClientAddress == "" {
		l.clients, err = n.listenAlone()
		if err == nil {
			l.addresses[c.ID] = members.Address{Client: l.clients.Addr().String()}
		}
		return l, err
	}
	l.addresses[c.ID] = members.Address{Client: self.ClientAddress, Peer: self.PeerAddress}
	if l.clients, err = n.network.listen(c.listenAddress(self.ClientAddress)); err != nil {
		return l, fmt.Errorf("client_address: %w", err)
	}
	if self.PeerAddress != "" {
		if l.peers, err = n.network.listen(c.listenAddress(self.PeerAddress)); err != nil {
			return l, errors.Join(fmt.Errorf("peer_address: %w", err), l.clients.Close())
		}
	}
	return l, nil
}

// listenAddress is where the node opens the port that others reach at an address.
func (c Config) listenAddress(address string) string {
	if c.ListenHost == "" {
		return address
	}
	_, port, _ := net.SplitHostPort(address) // it has been validated
	return net.JoinHostPort(c.ListenHost, port)
}

func (c Config) validateListenHost() error {
	switch {
	case c.ListenHost == "":
		return nil
	case net.ParseIP(c.ListenHost) == nil:
		return settings.Bad("listen_host", "%q is not an IP address such as 0.0.0.0, with no port", c.ListenHost)
	case c.self().ClientAddress == "":
		return settings.Bad("listen_host", "it needs a client_address, whose port it opens")
	case !isLocal(c.ListenHost) && !c.mayLeaveLoopback():
		return settings.Bad("listen_host", "%q "+beyondLoopback, c.ListenHost)
	}
	return nil
}

// network keeps a node's connections on loopback, unless its config allows more. Validation cannot do that alone,
// since it does not know where a name leads.
type network struct {
	env              environment.Environment
	mayLeaveLoopback bool
}

// listen checks the address before any connection is accepted.
func (n network) listen(address string) (net.Listener, error) {
	listener, err := n.env.Listen(address)
	if err == nil && !n.mayLeaveLoopback && accept.BeyondLoopback(listener.Addr()) {
		return nil, errors.Join(fmt.Errorf("%q is %v here, which "+beyondLoopback, address, listener.Addr()), listener.Close())
	}
	return listener, err
}

// dialPeer checks the address before anything is sent.
func (n network) dialPeer(ctx context.Context, address string) (net.Conn, error) {
	conn, err := n.env.DialPeer(ctx, address)
	if err == nil && !n.mayLeaveLoopback && accept.BeyondLoopback(conn.RemoteAddr()) {
		return nil, errors.Join(fmt.Errorf("%w: %q is %v here, which "+beyondLoopback, pki.ErrUntrusted, address, conn.RemoteAddr()), conn.Close())
	}
	return conn, err
}

// listenAlone takes the port of the last run if it can, so that waiting clients find the node again.
func (n *nodeRun) listenAlone() (net.Listener, error) {
	records := n.dir.Records()
	last, found, err := records.ChosenAddress()
	if err != nil {
		return nil, err
	}
	if found {
		listener, err := n.env.Listen(last)
		if err == nil {
			return listener, nil
		}
		n.config.Logger.Warn("the node's port is taken, so it moves to another; its clients will not find it", "error", err)
	}
	listener, err := listenOnFreePort(n.env)
	if err != nil {
		return nil, err
	}
	if err := records.SetChosenAddress(listener.Addr().String()); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
