package testkit

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// Clients stands for all clients at one end of a Link.
const Clients lockstep.MemberID = 0

// Link is one direction between two parties. Between members it is the connections that From dials,
// which is how Raft's messages travel, so a rule for one direction leaves the other working.
type Link struct{ From, To lockstep.MemberID }

// back is the link on which the answers to a connection travel.
func (l Link) back() Link {
	if l.From == Clients {
		return Link{From: l.To, To: Clients}
	}
	return l
}

// Between matches the links from any of some parties to any of others.
func Between(from, to []lockstep.MemberID) func(Link) bool {
	from, to = slices.Clone(from), slices.Clone(to)
	return func(l Link) bool { return slices.Contains(from, l.From) && slices.Contains(to, l.To) }
}

// Around matches the links between some parties and others, both ways.
func Around(these, those []lockstep.MemberID) func(Link) bool {
	out, in := Between(these, those), Between(those, these)
	return func(l Link) bool { return out(l) || in(l) }
}

// Rule is a fault on the links that match.
type Rule struct {
	// Match is called under the network's lock.
	Match func(Link) bool
	// Hold keeps bytes back until the rule is lifted, and then delivers them at once. Dials succeed.
	Hold bool
	// Drop loses packets, as a dead switch does. Bytes and closes that are sent meanwhile, and all that follows them, wait
	// for the first retransmission after the rule is lifted. The waits double from 200 ms, so that may take as long again
	// as the loss did. A dial is tried again after 1, 2, 4... seconds. A loss in one direction stops both.
	Drop bool
	// BytesPerSecond, unless 0, is the rate of each direction between two parties. All their connections take turns at it,
	// and each holds up its writer once 1 MiB waits.
	BytesPerSecond int64
	// Refuse resets connections, old and new.
	Refuse bool
	// Delay is added to the time that bytes take, as they are written.
	Delay time.Duration
}

// Impose puts a rule in force, beside any others, until lift is called.
func (n *Network) Impose(rule Rule) (lift func()) {
	n.mu.Lock()
	n.rules = append(n.rules, &rule)
	n.mu.Unlock()
	if rule.Refuse {
		n.Cut(rule.Match)
	}
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.rules = slices.DeleteFunc(n.rules, func(other *Rule) bool { return other == &rule })
		n.wakeAll()
	}
}

// Only keeps clients from all members but one, until lift is called.
func (n *Network) Only(member lockstep.MemberID) (lift func()) {
	return n.Impose(Rule{Refuse: true, Match: func(l Link) bool { return l.From == Clients && l.To != member }})
}

// Cut resets the connections that were dialled over matching links, and drops what was on its way.
func (n *Network) Cut(match func(Link) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		if (c.dialled && match(c.link)) || (!c.dialled && match(c.peer.link)) {
			c.reset()
		}
	}
}

// Strand resets only the dialler's end. What that had sent still arrives, as late as it was going to.
func (n *Network) Strand(match func(Link) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		if c.dialled && match(c.link) {
			c.reset()
		}
	}
}

// rulesFor sums up the rules for a link. The caller holds the lock.
func (n *Network) rulesFor(link Link) (sum Rule) {
	for _, rule := range n.rules {
		if rule.Match(link) {
			sum.Hold, sum.Refuse, sum.Delay = sum.Hold || rule.Hold, sum.Refuse || rule.Refuse, max(sum.Delay, rule.Delay)
			sum.Drop = sum.Drop || rule.Drop
			if rate := rule.BytesPerSecond; rate > 0 && (sum.BytesPerSecond == 0 || rate < sum.BytesPerSecond) {
				sum.BytesPerSecond = rate
			}
		}
	}
	return sum
}

// wakeAll has every connection look again at what holds it up. The caller holds the lock.
func (n *Network) wakeAll() {
	for c := range n.conns {
		c.wake()
	}
}
