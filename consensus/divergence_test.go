package consensus

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

func TestAReportIsProposedUntilItShowsInTheLog(t *testing.T) {
	for name, image := range map[string]bool{"image": true, "output": false} {
		t.Run(name, func(t *testing.T) {
			l := newLeader(t)
			l.view.LeaderChanged(3, 2)
			report := batch.Report{Member: 1, Check: batch.Check{Position: 5, Image: image}, Digest: 7}
			l.onOwnReport(report)
			proposals := func(d time.Duration) int {
				l.proposed = nil
				l.pass(d)
				for _, entry := range l.proposed {
					require.Equal(t, report.Encode(), entry)
				}
				return len(l.proposed)
			}
			require.Equal(t, 1, proposals(2*sweepInterval))

			l.view.LeaderChanged(4, 3)
			require.Equal(t, 1, proposals(2*sweepInterval), "the leader that had it has gone")
			require.Equal(t, 2, proposals(2*disputePatience), "a link can drop it too")

			anothers := report
			anothers.Member = 2
			l.step(control.Reported{Report: anothers, Position: 8, Term: 4}, false)
			l.step(control.Reported{Report: report, Position: 6, Term: 1}, false) // an earlier process made it
			require.Equal(t, 1, proposals(disputePatience))

			l.step(control.Reported{Report: report, Position: 9, Term: 4}, false)
			l.view.LeaderChanged(5, 2)
			assert.Zero(t, proposals(time.Minute))
		})
	}
}

func TestANonVoterKeepsItsReportUntilItVotes(t *testing.T) {
	l := newLeader(t)
	l.view.LeaderChanged(3, 2)
	l.roster.SetMembership(map[ids.Member]bool{1: false, 2: true})
	l.onOwnReport(batch.Report{Member: 1, Check: batch.Check{Position: 5}, Digest: 7})
	l.proposed = nil
	l.pass(2 * disputePatience)
	assert.Empty(t, l.proposed)

	l.roster.SetMembership(map[ids.Member]bool{1: true, 2: true})
	l.pass(2 * sweepInterval)
	assert.Len(t, l.proposed, 1)
}
