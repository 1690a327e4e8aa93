package consensus

import (
	"context"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Replies wait for a follower's report to the leader, so that one leaves at once. The others are paced.
const (
	// leaderPace bounds how much later than the leader a follower releases events and answers.
	leaderPace = 2 * time.Millisecond
	// followerPace is for reports between followers, which matter only if the leader is wrong or gone.
	followerPace = 50 * time.Millisecond
	// reportKeepalive is the longest that a member is silent.
	reportKeepalive = 500 * time.Millisecond
)

// reportCall brings a member's votes to another, for as long as both run. It has no answers. A reply waits for each
// request, so that is a confirm.Report in its own encoding, which is cheaper than gob's.
var reportCall = peer.Method[[]byte, bool]{Name: "report"}

// reporter wakes the goroutine that sends reports to one peer.
type reporter struct{ reportChanged, leaderChanged chan struct{} }

// ReceiveReports has a server give the module the other members' reports.
func (m *Module) ReceiveReports(server *peer.Server) {
	reportCall.HandleStream(server, func(_ context.Context, from ids.Replica, encoded []byte, _ func(bool) error) error {
		var report confirm.Report
		if err := report.Decode(encoded); err != nil {
			return err
		}
		m.confirmer.update(func(t *confirm.Tally) { t.Hear(from, report) })
		return nil
	})
}

// SendReports sends this member's reports to another, until the connection or the context ends.
func (m *Module) SendReports(ctx context.Context, dial peer.Dialer, to lockstep.MemberID) error {
	stream, err := reportCall.Open(ctx, dial, to)
	if err != nil {
		return err
	}
	// The peer's going ends this call at once, so that the last report, which may have been lost, is soon sent again.
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		stream.AwaitEnd()
	}()
	defer func() {
		stream.Close()
		<-ended
	}()
	r := &reporter{reportChanged: make(chan struct{}, 1), leaderChanged: make(chan struct{}, 1)}
	m.locked(func(*core.Core) { m.reporters[r] = true })
	defer m.locked(func(*core.Core) { delete(m.reporters, r) })

	keepalives, pause := time.NewTicker(reportKeepalive), time.NewTimer(0)
	defer keepalives.Stop()
	defer pause.Stop()
	var encoded []byte
	for {
		var leader lockstep.MemberID
		m.locked(func(c *core.Core) {
			encoded, leader = new(c.Confirmation.Report()).Append(encoded[:0]), c.Observed().Raft.Leader
		})
		if err := stream.Send(encoded); err != nil {
			return err
		}
		if leader != to {
			pause.Reset(m.reportPace(leader))
			select {
			case <-pause.C:
			case <-r.leaderChanged:
			}
		}
		select {
		case <-r.reportChanged:
		case <-keepalives.C:
		case <-ended:
			return ctx.Err()
		}
	}
}

func (m *Module) reportPace(leader lockstep.MemberID) time.Duration {
	if leader == m.config.Core.Tally.Self.Member() {
		return leaderPace
	}
	return followerPace
}
