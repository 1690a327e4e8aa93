package faults

import (
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

func init() {
	// The members that were cut are in doubt afterwards, so a member that is without its data meanwhile could leave the
	// cluster waiting for an operator.
	register(fault{name: "power-cut", simulatedOnly: true, run: func(s *stage) {
		defer s.lockMembers()()
		victims, _ := s.split(oneOf(s.random, 1, s.majority(), len(s.members)))
		s.note("%v", victims)
		defer s.impair(history.Impaired{InDoubt: victims})()
		s.kill(s.slots(victims)...)
		for _, node := range s.slots(victims) {
			s.whileDown(node, func() error { return s.platform.(*simulation).cutPower(node.program.Node, s.random) })
		}
		s.wait(0, 500*time.Millisecond)
		s.start(s.slots(victims)...)
		s.awaitSure()
	}})
}

// awaitSure keeps the next harm to a disk from finding a majority in doubt.
func (s *stage) awaitSure() {
	if err := s.awaitAll("every member to be sure of its log", func(m client.MemberStatus) bool { return m.Ready && !m.InDoubt }); err != nil {
		s.fail(err)
	}
}
