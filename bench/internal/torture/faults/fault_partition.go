package faults

import (
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

var clients = []client.MemberID{testkit.Clients}

func init() {
	addFault("partition", func(s *stage) {
		few, rest := s.split(s.minority())
		s.note("%v from %v", few, rest)
		s.block(testkit.Around(few, rest))
	})
	addFault("one-way", func(s *stage) {
		from, to := s.split(s.minority())
		if s.random.IntN(2) == 0 {
			from, to = to, from
		}
		s.note("%v cannot reach %v", from, to)
		s.block(testkit.Between(from, to))
	})
	// Two sides that cannot talk, and one member that can talk to both.
	addFault("bridge", func(s *stage) {
		side, rest := s.split(len(s.members) / 2)
		s.note("%v from %v", side, rest[1:])
		s.block(testkit.Around(side, rest[1:]))
	})
	addFault("partition-clients", func(s *stage) {
		members, _ := s.split(s.majority())
		way := s.random.IntN(3)
		s.note("%s %v", []string{"to", "from", "to and from"}[way], members)
		s.block([]func(testkit.Link) bool{
			testkit.Between(clients, members), testkit.Between(members, clients), testkit.Around(clients, members),
		}[way])
	})
	addFault("cut", func(s *stage) {
		members, _ := s.split(1 + s.random.IntN(len(s.members)))
		others := oneOf(s.random, clients, s.members, s.everyone())
		s.note("%v and %v", members, others)
		for range 1 + s.random.IntN(8) {
			s.network.Cut(testkit.Around(members, others))
			s.wait(0, 150*time.Millisecond)
		}
	})
}

// block makes links fail in one of three ways: they refuse, or they hold bytes and in the end either
// deliver or lose them.
func (s *stage) block(links func(testkit.Link) bool) {
	way := s.random.IntN(3)
	defer s.impose(testkit.Rule{Match: links, Refuse: way == 0, Hold: way > 0})()
	s.linger(rarely)
	if way == 2 {
		s.network.Cut(links)
	}
}
