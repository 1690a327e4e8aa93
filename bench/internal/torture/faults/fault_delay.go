package faults

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func init() {
	addFault("delay", func(s *stage) {
		members, others := s.split(s.minority())
		others = oneOf(s.random, others, clients)
		delay := s.between(5*time.Millisecond, 400*time.Millisecond)
		s.note("%v between %v and %v", delay, members, others)
		defer s.impose(testkit.Rule{Match: testkit.Around(members, others), Delay: delay})()
		s.linger(rarely)
	})
	addFault("slow-election", slowElection)
	addFault("stragglers", stragglers)
}

// slowElection replaces the leader while a round trip takes most of an election timeout. The new one
// keeps its office, but its first batch is so late that a build without the fence proposes it twice.
func slowElection(s *stage) {
	old, delay := s.leader(), s.between(95*time.Millisecond, 125*time.Millisecond)
	s.note("%v, without %d", delay, old)
	defer s.impose(testkit.Rule{Match: testkit.Between(s.members, s.members), Delay: delay})()
	if old != 0 {
		defer s.impose(testkit.Rule{Match: testkit.Around([]client.MemberID{old}, s.members), Hold: true})()
	}
	s.until(3*time.Second, func() bool {
		return slices.ContainsFunc(s.statuses(), func(m client.MemberStatus) bool { return m.ID != old && m.Role == client.Leader && m.Ready })
	})
}

// stragglers has clients lose their connections while messages are still on their way. Those reach the
// leader after the clients' resumes, and before the resumes have been applied.
func stragglers(s *stage) {
	s.note("")
	toMembers := testkit.Between(clients, s.members)
	defer s.impose(testkit.Rule{Match: testkit.Between(s.members, s.members), Delay: 50 * time.Millisecond})()
	for range 2 {
		lift := s.impose(testkit.Rule{Match: toMembers, Delay: 400 * time.Millisecond})
		s.wait(400*time.Millisecond, 500*time.Millisecond)
		lift()
		s.network.Strand(toMembers)
		s.wait(400*time.Millisecond, 500*time.Millisecond)
	}
}
