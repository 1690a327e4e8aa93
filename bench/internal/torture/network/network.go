// Package network is a proxy that stands between all of a cluster's members, and between them and their
// clients. It listens on loopback only, and holds its ports until it is closed.
package network

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// Clients stands for all clients at one end of a Link.
const Clients client.MemberID = 0

// Link is one direction between two parties. Between members it is the connections that From dials,
// which is how Raft's messages travel, so a rule for one direction leaves the other working.
type Link struct{ From, To client.MemberID }

// Between matches the links from any of some parties to any of others.
func Between(from, to []client.MemberID) func(Link) bool {
	links := map[Link]bool{}
	for _, a := range from {
		for _, b := range to {
			links[Link{a, b}] = true
		}
	}
	return func(l Link) bool { return links[l] }
}

// Around matches the links between some parties and others, both ways.
func Around(these, those []client.MemberID) func(Link) bool {
	out, in := Between(these, those), Between(those, these)
	return func(l Link) bool { return out(l) || in(l) }
}

// Rule is a fault on the links that match.
type Rule struct {
	Match func(Link) bool
	// Hold keeps bytes back until the rule is lifted, as TCP does across a partition.
	Hold bool
	// Refuse resets connections, old and new.
	Refuse bool
	Delay  time.Duration
}

// Backend connects to a running member's port for clients, or to that for peers.
type Backend func(forClients bool) (net.Conn, error)

// Network is safe for concurrent use.
type Network struct {
	running sync.WaitGroup

	mu        sync.Mutex
	closed    bool
	listeners []net.Listener
	backends  map[client.MemberID]*Backend
	rules     map[*Rule]bool
	// lifted is closed, and replaced, when a rule is lifted.
	lifted      chan struct{}
	connections map[*connection]bool
}

// New returns a network with no members.
func New() *Network {
	return &Network{
		backends: map[client.MemberID]*Backend{}, rules: map[*Rule]bool{},
		lifted: make(chan struct{}), connections: map[*connection]bool{},
	}
}

// Listen opens a port whose connections go over a link, and returns its address.
func (n *Network) Listen(link Link) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners = append(n.listeners, listener)
	n.running.Go(func() {
		for {
			if conn, err := listener.Accept(); err == nil {
				n.running.Go(func() { n.Carry(link, conn) })
			} else if errors.Is(err, net.ErrClosed) {
				return
			}
		}
	})
	return listener.Addr().String(), nil
}

// Attach lets connections through to a member.
func (n *Network) Attach(member client.MemberID, backend Backend) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.backends[member] = &backend
}

// Detach resets a member's connections and refuses new ones. Nothing that it writes afterwards on a
// connection that it has accepted gets anywhere.
func (n *Network) Detach(member client.MemberID) {
	n.mu.Lock()
	delete(n.backends, member)
	n.mu.Unlock()
	n.Cut(func(l Link) bool { return l.To == member })
}

// Impose puts a rule in force, beside any others, until lift is called.
func (n *Network) Impose(rule Rule) (lift func()) {
	n.mu.Lock()
	n.rules[&rule] = true
	n.mu.Unlock()
	if rule.Refuse {
		n.Cut(rule.Match)
	}
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.rules, &rule)
		close(n.lifted)
		n.lifted = make(chan struct{})
	}
}

// Only keeps clients from all members but one, until lift is called.
func (n *Network) Only(member client.MemberID) (lift func()) {
	return n.Impose(Rule{Refuse: true, Match: func(l Link) bool { return l.From == Clients && l.To != member }})
}

// condition is the sum of the rules for a link. The channel is closed when that may have eased.
func (n *Network) condition(link Link) (sum Rule, eased <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for rule := range n.rules {
		if rule.Match(link) {
			sum.Hold, sum.Refuse, sum.Delay = sum.Hold || rule.Hold, sum.Refuse || rule.Refuse, max(sum.Delay, rule.Delay)
		}
	}
	return sum, n.lifted
}

// Cut resets the connections that were dialled over matching links, and drops what was on its way.
func (n *Network) Cut(match func(Link) bool) { n.each(match, (*connection).cut) }

// Strand resets only the dialler's end. What that had sent still arrives, as late as it was going to.
func (n *Network) Strand(match func(Link) bool) {
	n.each(match, func(c *connection) { reset(c.near) })
}

func (n *Network) each(match func(Link) bool, do func(*connection)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.connections {
		if match(c.link) {
			do(c)
		}
	}
}

// Close ends all connections, and gives up the ports.
func (n *Network) Close() {
	n.mu.Lock()
	n.closed = true
	for _, listener := range n.listeners {
		_ = listener.Close()
	}
	n.mu.Unlock()
	n.Cut(func(Link) bool { return true })
	n.running.Wait()
}
