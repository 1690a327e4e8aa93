package faults

import (
	"context"
	"errors"
	"regexp"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// isNoMember matches the error of a node that has been removed, or has been wiped and finds no member up.
var isNoMember = regexp.MustCompile(`this member has been removed from the cluster|is not formatted`)

func init() {
	addFault("replace", func(s *stage) {
		s.changeMember(func(id client.MemberID) { s.replace(id) })
	})
	addFault("wipe", func(s *stage) {
		s.changeMember(func(id client.MemberID) {
			s.wipe(s.nodes[id])
			s.wait(0, 500*time.Millisecond)
			s.replace(id)
		})
	})
	addFault("rejoin", func(s *stage) {
		s.changeMember(func(id client.MemberID) {
			s.change("a removal", client.RemoveMember, client.MemberChange{ID: id})
			s.wait(0, 500*time.Millisecond)
			s.change("a non-voter to join", client.AddMember, client.MemberChange{ID: id, NonVoter: true})
			s.last()
			s.change("a promotion", client.PromoteMember, client.MemberChange{ID: id})
		})
	})
}

// changeMember picks a member for a change that must leave it a voter again.
func (s *stage) changeMember(change func(client.MemberID)) {
	defer s.lockMembers()()
	victims, _ := s.split(1)
	s.note("%v", victims)
	// The members are odd in number, so a majority is as many without this one as with it.
	defer s.unfit(victims...)()
	defer s.supervise(s.nodes[victims[0]])()
	change(victims[0])
}

// supervise starts a node whenever it has stopped as no member, as a service manager would do, until undo.
func (s *stage) supervise(node *slot) (undo func()) {
	endTolerance := s.tolerate(isNoMember, node)
	ctx, cancel := context.WithCancel(s.ctx)
	var supervising sync.WaitGroup
	supervising.Go(func() {
		_ = testkit.Poll(ctx, 300*time.Millisecond, func() bool { // it ends with the context
			s.start(node)
			return false
		})
	})
	return func() {
		cancel()
		supervising.Wait()
		endTolerance()
	}
}

func (s *stage) replace(id client.MemberID) {
	s.change("a replacement to begin", client.ReplaceMember, client.MemberChange{ID: id, NoWait: true})
	s.change("a replacement to vote", client.AddMember, client.MemberChange{ID: id})
}

func (s *stage) wipe(node *slot) {
	s.whileDown(node, func() error { return removeDurably(s.files(node.program.Node.ID), node.program.Node.Dir) })
}

// change may be declined while another fault runs, and must succeed once that has ended.
func (s *stage) change(what string, do func(context.Context, client.Config, client.MemberChange) error, change client.MemberChange) {
	var last error
	if err := s.within(what, func(ctx context.Context) error {
		return testkit.Poll(ctx, 100*time.Millisecond, func() bool {
			last = do(ctx, s.operator, change)
			return last == nil
		})
	}); err != nil {
		s.fail(errors.Join(err, last))
	}
}
