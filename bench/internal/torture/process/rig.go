package process

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/network"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// rig is a cluster of processes behind the proxy. Faults overlap, so any goroutine may use it, and to
// kill a dead process or start a running one does nothing.
type rig struct {
	// ctx ends with the first failure, which is its cause.
	ctx  context.Context
	fail context.CancelCauseFunc

	dir       string
	patience  time.Duration
	history   *history.History
	network   *network.Network
	members   []client.MemberID
	addresses []string
	nodes     map[client.MemberID]*slot
	crowds    []*slot
	// reshaping lets one member at a time be without its data, or wrong.
	reshaping sync.Mutex
	// clocks lets one fault at a time set them.
	clocks sync.Mutex
}

// slot is the place of one process, through all of its lives.
type slot struct {
	name      string
	listeners []*os.File
	backend   network.Backend

	mu    sync.Mutex
	role  role
	lives int
	// child is the latest life. It is changed under mu.
	child atomic.Pointer[child]
	// mayStop matches the last words with which a fault in force lets it end by itself.
	mayStop atomic.Pointer[regexp.Regexp]
}

func (r *rig) addNodes(count int, s settings) error {
	for id := client.MemberID(1); int(id) <= count; id++ {
		address, err := r.network.Listen(network.Link{From: network.Clients, To: id})
		if err != nil {
			return err
		}
		r.members, r.addresses = append(r.members, id), append(r.addresses, address)
	}
	var configs []cluster.Config
	for _, id := range r.members {
		node := &slot{name: fmt.Sprint("node-", id)}
		spec := &nodeSpec{Settings: s, ID: id, Dir: filepath.Join(r.dir, node.name), Routes: map[string]string{}}
		r.nodes[id], node.role.Node = node, spec
		for i, peer := range r.members {
			address, err := r.network.Listen(network.Link{From: id, To: peer})
			if err != nil {
				return err
			}
			name := fmt.Sprint("localhost:", peer)
			spec.Routes[name] = address
			spec.Members = append(spec.Members, cluster.Member{ID: peer, ClientAddress: r.addresses[i], PeerAddress: name})
		}
		if err := node.listen(); err != nil {
			return err
		}
		configs = append(configs, spec.config())
	}
	return cluster.Format(r.ctx, configs...)
}

func (s *slot) listen() error {
	addresses := map[bool]string{}
	for _, forClients := range []bool{true, false} {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return err
		}
		defer listener.Close()
		file, err := listener.File()
		if err != nil {
			return err
		}
		s.listeners, addresses[forClients] = append(s.listeners, file), listener.Addr().String()
	}
	s.backend = func(forClients bool) (net.Conn, error) {
		return net.DialTimeout("tcp", addresses[forClients], time.Second)
	}
	return nil
}

func (r *rig) slots(members []client.MemberID) (slots []*slot) {
	for _, id := range members {
		slots = append(slots, r.nodes[id])
	}
	return slots
}

func (r *rig) start(slots ...*slot) {
	for _, s := range slots {
		if err := r.startOne(s); err != nil {
			r.fail(fmt.Errorf("starting %s: %w", s.name, err))
		}
	}
}

func (r *rig) startOne(s *slot) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.child.Load(); (c != nil && !c.hasEnded()) || r.ctx.Err() != nil {
		return nil
	}
	if s.lives++; s.lives > 1 {
		s.role.Past = append(s.role.Past, s.role.Events)
	}
	s.role.Events = filepath.Join(r.dir, fmt.Sprintf("%s.%03d%s", s.name, s.lives, eventsSuffix))
	if s.role.Crowd != nil {
		s.role.Crowd.Seed++
	}
	c, err := spawn(s.role, filepath.Join(r.dir, s.name+".log"), s.listeners, func(err error) {
		if excuse := s.mayStop.Load(); excuse == nil || !excuse.MatchString(err.Error()) {
			r.fail(history.Violation{Check: "alive", Text: fmt.Sprintf("%s %v", s.name, err)})
		}
	})
	if err != nil {
		return err
	}
	if s.child.Store(c); s.role.Node != nil {
		r.network.Attach(s.role.Node.ID, s.backend)
	}
	return nil
}

// kill signals all before it waits for any, so that they die together.
func (r *rig) kill(slots ...*slot) {
	r.end(slots, (*child).kill)
}

// end has processes end in some way, and waits for that.
func (r *rig) end(slots []*slot, how func(*child)) {
	children := make([]*child, len(slots))
	for i, s := range slots {
		s.mu.Lock()
		if children[i] = s.child.Load(); children[i] != nil {
			how(children[i])
		}
		s.mu.Unlock()
	}
	for i, s := range slots {
		if children[i] == nil {
			continue
		}
		if children[i].killed.Load() {
			<-children[i].ended
		} else if err := r.await(s.name+" to end", children[i].hasEnded); err != nil {
			r.fail(err)
		}
		s.mu.Lock()
		if s.role.Node != nil && s.child.Load() == children[i] {
			r.network.Detach(s.role.Node.ID)
		}
		s.mu.Unlock()
	}
}

// tolerate lets nodes stop with certain last words, until undo is called. The caller holds reshaping.
func (r *rig) tolerate(lastWords *regexp.Regexp, nodes ...*slot) (undo func()) {
	before := make([]*regexp.Regexp, len(nodes))
	for i, node := range nodes {
		before[i] = node.mayStop.Swap(lastWords)
	}
	return func() {
		for i, node := range nodes {
			node.mayStop.Store(before[i])
		}
	}
}

// whileDown kills a node, and again if it has been started meanwhile, and changes its directory or its role.
func (r *rig) whileDown(node *slot, change func() error) {
	for done := false; !done && r.ctx.Err() == nil; {
		r.kill(node)
		node.mu.Lock()
		if done = node.child.Load().hasEnded(); done {
			if err := change(); err != nil {
				r.fail(err)
			}
		}
		node.mu.Unlock()
	}
}

func (r *rig) setClock(id client.MemberID, offset time.Duration) {
	s := r.nodes[id]
	s.mu.Lock()
	defer s.mu.Unlock()
	s.role.Node.ClockOffset = offset
	s.child.Load().tell(order{ClockOffset: &offset})
}

// statuses are those that the living nodes last reported, less what changes all the time.
func (r *rig) statuses() (all []client.MemberStatus) {
	for _, id := range r.members {
		if c := r.nodes[id].child.Load(); c != nil && !c.hasEnded() {
			all = append(all, *c.status.Load())
		}
	}
	return all
}

// leader is 0 if no living node claims to lead.
func (r *rig) leader() client.MemberID {
	var best client.MemberStatus
	for _, status := range r.statuses() {
		if status.Role == client.Leader && status.Term > best.Term {
			best = status
		}
	}
	return best.ID
}

func (r *rig) close() {
	r.kill(append(r.slots(r.members[:len(r.nodes)]), r.crowds...)...)
	r.network.Close()
	for _, node := range r.nodes {
		for _, file := range node.listeners {
			_ = file.Close()
		}
	}
}
