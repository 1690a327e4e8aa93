package process

import (
	"context"
	"errors"
	"os"
	"regexp"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// hasNoPlace matches the last words of a node that has been removed, or has been wiped and finds no member up.
var hasNoPlace = regexp.MustCompile(`this member has been removed from the cluster|is not formatted`)

func init() {
	addFault("replace", func(s *stage) {
		s.reshape(func(id client.MemberID) { s.replace(id) })
	})
	addFault("wipe", func(s *stage) {
		s.reshape(func(id client.MemberID) {
			s.wipe(s.nodes[id])
			s.wait(0, 500*time.Millisecond)
			s.replace(id)
		})
	})
	addFault("rejoin", func(s *stage) {
		s.reshape(func(id client.MemberID) {
			s.change("a removal", client.RemoveMember, client.MemberChange{ID: id})
			s.wait(0, 500*time.Millisecond)
			s.change("a non-voter to join", client.AddMember, client.MemberChange{ID: id, NonVoter: true})
			s.last()
			s.change("a promotion", client.PromoteMember, client.MemberChange{ID: id})
		})
	})
}

// reshape picks a member for a change that must leave it a voter again.
func (s *stage) reshape(change func(client.MemberID)) {
	s.reshaping.Lock()
	defer s.reshaping.Unlock()
	victims, _ := s.split(1)
	s.note("%v", victims)
	defer s.supervise(s.nodes[victims[0]])()
	change(victims[0])
}

// supervise starts a node whenever it has stopped for want of a place, as a service manager would do, until undo.
func (s *stage) supervise(node *slot) (undo func()) {
	endTolerance := s.tolerate(hasNoPlace, node)
	ctx, cancel := context.WithCancel(s.ctx)
	var supervising sync.WaitGroup
	supervising.Go(func() {
		_ = check.Poll(ctx, 300*time.Millisecond, func() bool { // it ends with the context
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
	s.whileDown(node, func() error { return os.RemoveAll(node.role.Node.Dir) })
}

// change may be declined while another fault runs, and must succeed once that has ended.
func (s *stage) change(what string, do func(context.Context, client.Config, client.MemberChange) error, change client.MemberChange) {
	var last error
	if err := s.within(what, func(ctx context.Context) error {
		return check.Poll(ctx, 100*time.Millisecond, func() bool {
			last = do(ctx, workload.Reach(s.addresses), change)
			return last == nil
		})
	}); err != nil {
		s.fail(errors.Join(err, last))
	}
}
