package faults

import (
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/consensus"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
)

var (
	hasDiverged   = regexp.MustCompile(cluster.ErrDiverged.Error() + "|" + cluster.ErrReplayDiffers.Error())
	replayDiffers = regexp.MustCompile(cluster.ErrReplayDiffers.Error())
)

func init() {
	addFault("wrong-replica", func(s *stage) {
		defer s.lockMembers()()
		victims, _ := s.split(1)
		node, how := s.nodes[victims[0]], oneOf(s.random, workload.Mistakes...)
		s.note("%v: %s", victims, how)
		defer s.unfit(victims...)()
		defer s.tolerate(hasDiverged, node)()
		node.child.Load().instance.tell(order{Mistake: how})
		s.until(5*time.Second, func() bool { return node.child.Load().hasEnded() })
		// Nothing but the evidence has to be cleared away, since nothing unconfirmed is ever stored.
		s.whileDown(node, func() error {
			return removeDurably(s.files(victims[0]), filepath.Join(node.program.Node.Dir, "diverged"))
		})
		s.start(node)
		// Its wrong vote stands, so it is of no use to a majority until the others have confirmed that entry.
		if err := s.await("a replica that was wrong to be ready", func() bool { return node.child.Load().status.Load().Ready }); err != nil {
			s.fail(err)
		}
	})
	addFault("bad-build", func(s *stage) {
		defer s.lockMembers()()
		victims, _ := s.split(oneOf(s.random, 1, s.majority(), len(s.members)))
		nodes := s.slots(victims)
		defer s.unfit(victims...)()
		s.end(nodes, oneOf(s.random, (*child).kill, (*child).kill, (*child).finish))
		// It differs only where clients may have been told. A majority that differs elsewhere is the cluster's new truth.
		last := s.lastConfirmed()
		build := workload.Build{Mistake: oneOf(s.random, workload.Mistakes...), From: last - min(last, oneOf[client.Position](s.random, 0, 2, 30)), To: last}
		s.note("%v: %+v", victims, build)
		defer s.tolerate(replayDiffers, nodes...)()
		s.install(build, nodes)
		s.until(2*time.Second, func() bool {
			return !slices.ContainsFunc(nodes, func(n *slot) bool { return !n.child.Load().hasEnded() })
		})
		s.install(workload.Build{}, nodes)
	})
}

func (s *stage) install(build workload.Build, nodes []*slot) {
	for _, node := range nodes {
		s.whileDown(node, func() error {
			node.program.Node.Build = build
			return nil
		})
	}
	s.start(nodes...)
}

// lastConfirmed is the last entry on which a majority has voted alike, whether or not any member has found that out.
func (s *stage) lastConfirmed() (last client.Position) {
	counts := map[[2]uint64]int{}
	for id, node := range s.nodes {
		kept, err := consensus.ReadVotes(s.files(id), filepath.Join(node.program.Node.Dir, datadir.StoreDir, datadir.VotesFile))
		if err != nil {
			s.fail(err)
		}
		for i, digest := range kept.Votes.Values {
			position := kept.Votes.First() + client.Position(i)
			vote := [2]uint64{uint64(position), digest}
			counts[vote]++
			if counts[vote] >= s.majority() {
				last = max(last, position)
			}
		}
	}
	return last
}
