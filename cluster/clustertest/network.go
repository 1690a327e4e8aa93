package clustertest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/lockstep-rsm/lockstep/cluster"
)

// network owns the cluster's ports for the whole test, so that nothing else on the machine can take
// that of a stopped node, and it knows the connections between peers, so that it can cut them.
type network struct {
	name    string
	ports   map[string]*port
	serving sync.WaitGroup

	mu       sync.Mutex
	isolated []cluster.MemberID
	links    []link
}

type link struct {
	from, to cluster.MemberID
	conn     net.Conn
}

func newNetwork() *network {
	return &network{name: "test-" + rand.Text()[:8], ports: map[string]*port{}}
}

func (n *network) add(id cluster.MemberID) (cluster.Member, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	member := cluster.Member{ID: id}
	for _, address := range []*string{&member.ClientAddress, &member.PeerAddress} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return member, err
		}
		p := &port{Listener: listener, member: id}
		*address = listener.Addr().String()
		n.ports[*address] = p
		n.serving.Go(p.serve)
	}
	return member, nil
}

func (n *network) close() {
	for _, p := range n.ports {
		_ = p.Close()
	}
	n.serving.Wait()
}

func (n *network) listen(address string) (net.Listener, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.ports[address]
	if p == nil {
		return nil, fmt.Errorf("%s is not an address of the test cluster", address)
	}
	l := &lease{address: p.Addr(), conns: make(chan net.Conn), closed: make(chan struct{})}
	p.lease.Store(l)
	return l, nil
}

func (n *network) dialer(from cluster.MemberID) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		to := from // what is not the cluster's is never cut off
		if p := n.ports[address]; p != nil {
			to = p.member
		}
		if n.cut(from, to) {
			return nil, errors.New("partitioned")
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			n.links = append(n.links, link{from: from, to: to, conn: conn})
		}
		return conn, err
	}
}

func (n *network) cut(a, b cluster.MemberID) bool {
	return slices.Contains(n.isolated, a) != slices.Contains(n.isolated, b)
}

func (n *network) connected(a, b cluster.MemberID) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return !n.cut(a, b)
}

func (n *network) partition(isolated []cluster.MemberID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isolated = slices.Clone(isolated)
	n.links = slices.DeleteFunc(n.links, func(l link) bool {
		if n.cut(l.from, l.to) {
			_ = l.conn.Close()
		}
		return n.cut(l.from, l.to)
	})
}
