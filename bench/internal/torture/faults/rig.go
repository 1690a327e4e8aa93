package faults

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// rig is a cluster and its clients on some platform. Faults overlap, so any goroutine may use it, and to
// kill a dead instance or start a running one does nothing.
type rig struct {
	// ctx ends with the first failure, which is its cause.
	ctx  context.Context
	fail context.CancelCauseFunc

	options  Options
	platform platform
	history  *history.History
	network  *testkit.Network
	members  []client.MemberID
	// operator is the config of the faults' own requests.
	operator client.Config
	nodes    map[client.MemberID]*slot
	crowds   []*slot
	// membersLock lets one fault at a time leave members without their data, or wrong. It is held across waits, so it
	// is no mutex, which would stop simulated time.
	membersLock chan struct{}
	// clocks lets one fault at a time set them.
	clocks sync.Mutex
}

func newRig(ctx context.Context, p platform, network *testkit.Network, o Options) *rig {
	o.Patience = cmp.Or(o.Patience, check.Patience)
	r := &rig{options: o, platform: p, history: history.New(), network: network, nodes: map[client.MemberID]*slot{}, membersLock: make(chan struct{}, 1)}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	return r
}

// slot is the place of one program, through all of its runs.
type slot struct {
	name string

	// mu is never held across a wait for time to pass.
	mu      sync.Mutex
	program program
	runs    int
	// child is the latest run. It is changed under mu.
	child atomic.Pointer[child]
	// mayStop matches the errors with which a fault in force lets it end by itself.
	mayStop atomic.Pointer[regexp.Regexp]
}

func (r *rig) addNodes(count int, s settings) error {
	var members []cluster.Member
	var addresses []string
	for id := client.MemberID(1); int(id) <= count; id++ {
		member, dir, err := r.platform.addMember(id)
		if err != nil {
			return err
		}
		r.members, members, addresses = append(r.members, id), append(members, member), append(addresses, member.ClientAddress)
		r.nodes[id] = &slot{name: fmt.Sprint("node-", id), program: program{Node: &nodeSpec{Settings: s, ID: id, Dir: dir}}}
	}
	r.operator = workload.ClientConfig(addresses, r.platform.dialer())
	for id, node := range r.nodes {
		node.program.Node.Members = members
		if err := cluster.Format(environment.With(r.ctx, r.platform.environment(id)), node.program.Node.config()); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) lockMembers() (unlock func()) {
	r.membersLock <- struct{}{}
	return func() { <-r.membersLock }
}

// tryLockMembers returns nil if another fault has the lock.
func (r *rig) tryLockMembers() (unlock func()) {
	select {
	case r.membersLock <- struct{}{}:
		return func() { <-r.membersLock }
	default:
		return nil
	}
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
	r.recordRun(s)
	s.runs++
	if s.program.Crowd != nil {
		s.program.Crowd.Seed++
	}
	c, err := startChild(r.platform, s, func(err error) {
		if allowed := s.mayStop.Load(); allowed == nil || !allowed.MatchString(err.Error()) {
			r.fail(history.Violation{Check: "alive", Text: fmt.Sprintf("%s ended by itself: %v", s.name, err)})
		}
	})
	if err == nil {
		s.child.Store(c)
	}
	return err
}

// recordRun is for a slot whose latest run has ended. The caller holds its lock, or is alone.
func (r *rig) recordRun(s *slot) {
	c := s.child.Load()
	if c == nil || s.program.Node == nil {
		return
	}
	if span := (history.Span{From: c.up.Load(), To: c.down.Load()}); span.From != 0 && span.From < span.To {
		r.history.Record(history.Ran{Span: span, Member: s.program.Node.ID})
	}
}

// kill signals all before it waits for any, so that they die together.
func (r *rig) kill(slots ...*slot) {
	r.end(slots, (*child).kill)
}

// end has instances end in some way, and waits for that.
func (r *rig) end(slots []*slot, how func(*child)) {
	children := make([]*child, len(slots))
	for i, s := range slots {
		s.mu.Lock()
		children[i] = s.child.Load()
		if children[i] != nil {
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
	}
}

// tolerate lets nodes stop with certain errors, until undo is called. The caller has called lockMembers.
func (r *rig) tolerate(allowed *regexp.Regexp, nodes ...*slot) (undo func()) {
	before := make([]*regexp.Regexp, len(nodes))
	for i, node := range nodes {
		before[i] = node.mayStop.Swap(allowed)
	}
	return func() {
		for i, node := range nodes {
			node.mayStop.Store(before[i])
		}
	}
}

// whileDown kills a node, and again if it has been started meanwhile, and changes its directory or its program.
func (r *rig) whileDown(node *slot, change func() error) {
	for done := false; !done && r.ctx.Err() == nil; {
		r.kill(node)
		node.mu.Lock()
		done = node.child.Load().hasEnded()
		if done {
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
	s.program.Node.ClockOffset = offset
	s.child.Load().instance.tell(order{ClockOffset: &offset})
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
	r.kill(append(r.slots(r.members), r.crowds...)...)
	for _, node := range r.slots(r.members) {
		r.recordRun(node)
	}
	r.network.Close()
}
