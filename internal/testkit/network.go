package testkit

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// firstDiallingPort is where the ports of the dialling ends begin. They are not the machine's.
const firstDiallingPort = 50000

// Network carries the connections that its hosts dial, subject to its rules. It is safe for concurrent use.
//
// Every such connection is a pair of buffers in memory, where the rules act. Over TCP, the far end of that pair is
// relayed to a real socket.
type Network struct {
	overTCP bool
	latency time.Duration
	// ctx ends at Close. It closes the real sockets, whose goroutines are in relaying.
	ctx      context.Context
	cancel   context.CancelFunc
	relaying sync.WaitGroup

	// mu guards the rest, and all of the network's hosts, listeners and connections.
	mu    sync.Mutex
	ports map[netip.AddrPort]*port
	rules []*Rule
	// conns has each end that is neither closed nor reset.
	conns map[*conn]struct{}
	dials int
	// busyUntil is when each direction of a slow link will have carried what it has queued.
	busyUntil map[Link]time.Time
}

// port is an address that belongs to a member.
type port struct {
	member lockstep.MemberID
	// listener is nil while nobody listens.
	listener *listener
}

// NewMemoryNetwork returns a network that opens no socket. Each dial and each write takes between half of latency
// and all of it. In simulated time nothing else takes any time, so without latency a busy client would stop the clock.
func NewMemoryNetwork(latency time.Duration) *Network {
	n := &Network{latency: latency, ports: map[netip.AddrPort]*port{}, conns: map[*conn]struct{}{}, busyUntil: map[Link]time.Time{}}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// NewTCPNetwork returns a network whose addresses are real ones on loopback. Anyone may dial them, but the rules
// act only on what comes through a Host or a Proxy.
func NewTCPNetwork() *Network {
	n := NewMemoryNetwork(0)
	n.overTCP = true
	return n
}

// Reserve returns a new address, on which the member's hosts can listen. The network keeps it until Close, so that
// nothing else on the machine can take the port of a node that is down.
func (n *Network) Reserve(member lockstep.MemberID) (string, error) {
	if n.overTCP {
		return n.reserveTCP(member)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	address := n.freeAddress()
	n.ports[address] = &port{member: member}
	return address.String(), nil
}

// freeAddress is for a network in memory. It is on loopback, as a cluster without TLS demands, and has port 1, so that
// a client which dials it for real by mistake meets nobody. The caller holds the lock.
func (n *Network) freeAddress() netip.AddrPort {
	host := netip.AddrFrom4([4]byte{127, 255, 0, 1})
	for n.ports[netip.AddrPortFrom(host, 1)] != nil {
		host = host.Next()
	}
	return netip.AddrPortFrom(host, 1)
}

// Close resets all connections, and gives up the ports.
func (n *Network) Close() {
	n.cancel()
	n.Cut(func(Link) bool { return true })
	n.relaying.Wait()
}

// travelTime is that of one packet on a link with no fault.
func (n *Network) travelTime() time.Duration { return n.latency - rand.N(n.latency/2+1) }

func loopback(port int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(port))
}

// parseAddress knows no name but localhost.
func parseAddress(address string) (netip.AddrPort, error) {
	parsed, err := netip.ParseAddrPort(strings.Replace(address, "localhost:", "127.0.0.1:", 1))
	if err != nil {
		return parsed, errors.Join(syscall.EADDRNOTAVAIL, err)
	}
	return parsed, nil
}

func socketError(op string, address net.Addr, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: address, Err: err}
}
