package failover

import (
	"context"
	"errors"
	"io"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	// droppedCalls in a row count as a refusal. A proxy accepts a connection before it finds that nobody listens, and
	// so does a process that has not finished dying. A single one may be the reset that raised the question.
	droppedCalls = 3
	redialPause  = time.Millisecond
	// evidencePatience divides the election timeout. It gives how long a member that is asked waits to lose the leader too.
	evidencePatience = 3
)

// leaderCall asks a member what has become of a leader. That may be the leader itself.
var leaderCall = peer.Method[question, report]{Name: "leader"}

type question struct {
	Leader ids.Replica
	Term   lockstep.Term
	// Wanted says that the leader itself has asked for an election.
	Wanted bool
}

type report struct {
	Term lockstep.Term
	// Leads is the answer of the leader itself.
	Leads bool
	// Lost is that of any other member. The rest is set only along with it.
	Lost bool
	// Candidate says that the member is asking the others too, and will stand if it is the best.
	Candidate    bool
	InDoubt, Fit bool
	LogEnd       members.Point
}

// isGone calls a leader. Silence proves nothing, and neither does a fault in a certificate or at this end.
func (d *Detector) isGone(ctx context.Context, q question) bool {
	ctx, cancel := context.WithTimeout(ctx, d.config.ElectionTimeout)
	defer cancel()
	for calls := 1; ; calls++ {
		switch r, err := leaderCall.Call(ctx, d.config.Dial, q.Leader.Member(), q); {
		case err == nil:
			return !r.Leads && r.Term <= q.Term // it has restarted, or stepped down
		case errors.Is(err, syscall.ECONNREFUSED):
			return true
		case !isDropped(err) || ctx.Err() != nil:
			return false
		case calls == droppedCalls:
			return true
		}
		dial.Pause(ctx, redialPause)
	}
}

func isDropped(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func (d *Detector) answer(ctx context.Context, _ ids.Replica, q question) (report, error) {
	raft := d.config.Raft
	if q.Leader == d.config.Self {
		return report{Leads: raft.LeaderInTouch() == q.Leader, Term: raft.Term()}, nil
	}
	if q.Wanted && !d.joinsIn(q) {
		return report{Term: raft.Term()}, nil
	}
	if q.Wanted {
		d.askedAt.Store(new(time.Now()))
		loss, _ := d.latestLoss()
		return d.reportLoss(ctx, loss.electing)
	}
	if lost, candidate := d.awaitLoss(ctx, q); lost {
		return d.reportLoss(ctx, candidate)
	}
	return report{Term: raft.Term()}, nil
}

// awaitLoss waits a little, since the followers of a dead leader do not all notice at the same moment.
func (d *Detector) awaitLoss(ctx context.Context, q question) (lost, candidate bool) {
	ctx, cancel := context.WithTimeout(ctx, d.config.ElectionTimeout/evidencePatience)
	defer cancel()
	for ctx.Err() == nil && d.config.Raft.Term() <= q.Term {
		loss, changed := d.latestLoss()
		if (question{Leader: loss.last.Leader, Term: loss.last.Term}) == q && d.isCurrent(loss.last) {
			return true, loss.electing
		}
		// A member that has just started, or was cut off before, has no stream whose end it could notice.
		if d.config.Raft.LeaderInTouch() == 0 {
			return d.isGone(ctx, q) && d.config.Raft.LeaderInTouch() == 0, false
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
	return false, false
}

func (d *Detector) reportLoss(ctx context.Context, candidate bool) (report, error) {
	ctx, cancel := context.WithTimeout(ctx, d.config.ElectionTimeout)
	defer cancel()
	end, err := d.config.Raft.AwaitLogEnd(ctx)
	return report{Term: d.config.Raft.Term(), Lost: true, Candidate: candidate, InDoubt: d.config.InDoubt(), Fit: d.config.Raft.IsFit(), LogEnd: end}, err
}
