package failover

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Whole clusters are tested in cluster/dead_leader_test.go.

func TestWhoStands(t *testing.T) {
	candidate := func(term lockstep.Term, end lockstep.Position) report {
		return report{Lost: true, Candidate: true, LogEnd: members.Point{Term: term, Position: end}}
	}
	short, long := candidate(2, 10), candidate(2, 11)
	inDoubt := func(r report) report { r.InDoubt = true; return r }
	fit := func(r report) report { r.Fit = true; return r }
	onlyVotes := func(r report) report { r.Candidate = false; return r }
	for name, test := range map[string]struct {
		voters int
		// reports are those of members 1, 2 and so on.
		reports []report
		stands  ids.Replica
	}{
		"nobody without a majority":           {3, []report{long, {}}, 0},
		"nobody with half":                    {4, []report{long, long, {}}, 0},
		"the lowest id among equals":          {3, []report{long, long}, 1},
		"the fit one among equals":            {3, []report{long, fit(long)}, 2},
		"the longer log, though unfit":        {3, []report{fit(short), long}, 2},
		"the longer log":                      {3, []report{short, long}, 2},
		"the later term":                      {3, []report{long, candidate(3, 5)}, 2},
		"a candidate":                         {3, []report{onlyVotes(long), long}, 2},
		"nobody whom a longer log would deny": {3, []report{short, onlyVotes(long)}, 0},
		"one who can do without that vote":    {5, []report{onlyVotes(long), short, short, short}, 2},
		"nobody if the voter is in doubt":     {3, []report{long, inDoubt(short)}, 0},
		"nobody if the candidate is in doubt": {3, []report{inDoubt(long), short}, 0},
		"nobody with only two of five sure":   {5, []report{long, short, inDoubt(short), {}}, 0},
		"one who has a vote to spare":         {5, []report{inDoubt(long), short, inDoubt(short), short}, 1},
	} {
		membership := members.FoundedBy([]lockstep.MemberID{1, 2, 3, 4, 5}[:test.voters])
		reports := map[ids.Replica]report{}
		for i, r := range test.reports {
			reports[ids.Replica(i+1)] = r
		}
		for self, r := range reports {
			want := anotherStands
			switch test.stands {
			case 0:
				want = noMajority
			case self:
				want = thisMemberStands
			}
			if r.Candidate {
				assert.Equal(t, want, judge(self, reports, membership), "%s, as member %d sees it", name, self)
			}
		}
	}
}

func TestWhichFailedCallsShowThatALeaderHasGone(t *testing.T) {
	for name, test := range map[string]struct {
		failures []error
		gone     bool
	}{
		"a refusal":                     {[]error{syscall.ECONNREFUSED}, true},
		"a reset, and then a refusal":   {[]error{syscall.ECONNRESET, syscall.ECONNREFUSED}, true},
		"a proxy that keeps hanging up": {[]error{io.EOF, syscall.ECONNRESET, syscall.EPIPE}, true},
		"resets, and then silence":      {[]error{syscall.ECONNRESET, io.EOF, os.ErrDeadlineExceeded}, false},
		"no descriptor at this end":     {[]error{syscall.EMFILE}, false},
		"a refused handshake":           {[]error{errors.New("bad certificate")}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			left := test.failures
			d := &Detector{config: Config{ElectionTimeout: time.Second, Dial: func(context.Context, lockstep.MemberID) (net.Conn, error) {
				err := &net.OpError{Err: left[0]}
				left = left[1:]
				return nil, err
			}}}
			assert.Equal(t, test.gone, d.isGone(t.Context(), question{Leader: 1, Term: 2}), name)
			assert.Empty(t, left, name)
		})
	}
}
