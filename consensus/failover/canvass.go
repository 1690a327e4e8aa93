package failover

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// stragglerPatience divides the election timeout. It gives how long a majority waits for the remaining voters. Members
// that have the same answers choose the same candidate, and so cannot split the vote.
const stragglerPatience = 10

type verdict int

const (
	noMajority verdict = iota
	thisMemberStands
	anotherStands
)

// canvass asks the other voters whether they have lost the leader too.
func (d *Detector) canvass(ctx context.Context, q question, membership members.Membership) verdict {
	self := d.config.Self
	others := slices.DeleteFunc(membership.Others(self.Member()), func(r ids.Replica) bool { return !membership.Votes[r] || r == q.Leader })
	type answer struct {
		from   ids.Replica
		report report
	}
	ctx, cancel := context.WithTimeout(ctx, d.config.ElectionTimeout)
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	answers := make(chan answer, len(others))
	for _, voter := range others {
		asking.Go(func() {
			r, err := leaderCall.Call(ctx, d.config.Dial, voter.Member(), q)
			if err != nil {
				r = report{}
			}
			answers <- answer{voter, r}
		})
	}
	own, err := d.reportLoss(ctx, true)
	if err != nil {
		return noMajority
	}
	reports, result := map[ids.Replica]report{self: own}, noMajority
	var enough <-chan time.Time
	for range others {
		select {
		case <-enough:
			return result
		case a := <-answers:
			if a.report.Term > q.Term {
				return anotherStands // it has already
			}
			reports[a.from] = a.report
		}
		result = judge(self, reports, membership)
		if result != noMajority && enough == nil {
			enough = time.After(d.config.ElectionTimeout / stragglerPatience)
		}
	}
	return result
}

// judge takes the candidate with the longest log, among equals one that is fit, and then the lowest id. It counts its votes as
// a pre-vote would. The reports include this member's own, as a candidate.
func judge(self ids.Replica, reports map[ids.Replica]report, membership members.Membership) verdict {
	best := self
	for replica, r := range reports {
		if r.Candidate && cmp.Or(compareLogs(r, reports[best]), compareFitness(r, reports[best]), cmp.Compare(best, replica)) > 0 {
			best = replica
		}
	}
	var election members.Elections
	votes := 1
	for replica, r := range reports {
		if replica != best && r.Lost && compareLogs(r, reports[best]) <= 0 {
			vote := members.Vote{From: replica, Term: 1, PreVote: true, InDoubt: r.InDoubt}
			votes += len(election.Count(vote, membership, reports[best].InDoubt))
		}
	}
	switch {
	case votes <= membership.Voters()/2:
		return noMajority
	case best == self:
		return thisMemberStands
	}
	return anotherStands
}

func compareLogs(a, b report) int {
	return cmp.Or(cmp.Compare(a.LogEnd.Term, b.LogEnd.Term), cmp.Compare(a.LogEnd.Position, b.LogEnd.Position))
}

func compareFitness(a, b report) int {
	switch {
	case a.Fit == b.Fit:
		return 0
	case a.Fit:
		return 1
	}
	return -1
}
