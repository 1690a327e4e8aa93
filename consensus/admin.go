package consensus

import (
	"encoding/json"
	"fmt"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

var adminActions = map[string]schema.Action{
	wire.CommandSnapshot: schema.ActionSnapshot,
	wire.CommandSuspend:  schema.ActionSuspend,
	wire.CommandResume:   schema.ActionResume,
	wire.CommandShutdown: schema.ActionShutdown,
}

func (m *Module) serveAdmin(conn net.Conn, frame wire.Frame, who auth.Principal) error {
	var request wire.AdminRequest
	if err := json.Unmarshal(frame.Admin(), &request); err != nil {
		return fmt.Errorf("%w: %w", wire.ErrMalformed, err)
	}
	if err := m.checkCluster(ids.Cluster{Name: request.Cluster}); err != nil {
		return err
	}
	if _, isAction := adminActions[request.Command]; isAction || request.Command == wire.CommandStatus {
		if err := m.authorize(conn, auth.Request{Principal: who, Action: auth.Action(request.Command)}); err != nil {
			return err
		}
	}
	var response wire.AdminResponse
	if kind, isAction := adminActions[request.Command]; isAction {
		var err error
		if response, err = m.act(conn, kind); err != nil {
			return err
		}
		if who.Name != "" {
			m.logger.Info("carried out an admin's request", "principal", who.Name, "command", request.Command, "position", response.Position)
		}
	} else if request.Command == wire.CommandStatus {
		response = wire.AdminResponse{Status: new(m.Status()), Members: m.config.Addresses}
	} else {
		response.Error = fmt.Sprintf("unknown command %q", request.Command)
	}
	body, err := json.Marshal(response)
	if err == nil {
		say(conn, new(wire.Encoder).Admin(body))
	}
	return err
}

// act returns once this node has applied the action, or has ceased to lead. Its keepalives also tell
// the client that the action may take place, so the first is sent before it can.
func (m *Module) act(conn net.Conn, kind schema.Action) (wire.AdminResponse, error) {
	if err := m.asLeader(func(*leadership) {}); err != nil {
		return wire.AdminResponse{}, err
	}
	if m.acting.Add(1) > maxActions {
		m.acting.Add(-1)
		return wire.AdminResponse{Error: fmt.Sprintf("%d requests already wait for the service; try again later", maxActions)}, nil
	}
	defer m.acting.Add(-1)
	keepalive := new(wire.Encoder).Egress(wire.Egress{})
	say(conn, keepalive)
	var a *action
	var ended <-chan struct{}
	if err := m.asLeader(func(l *leadership) { a, ended = l.requestAction(batch.ClusterActionRequest{Action: kind}), l.ended }); err != nil {
		return wire.AdminResponse{}, err
	}
	keepalives := time.NewTicker(m.keepalive())
	defer keepalives.Stop()
	for {
		select {
		case applied := <-a.applied:
			response := wire.AdminResponse{Position: applied.Position}
			if applied.Err != nil {
				response.Error = fmt.Sprintf("the leader's snapshot at position %d failed: %v", applied.Position, applied.Err)
			}
			return response, nil
		case <-keepalives.C:
			say(conn, keepalive)
		case <-ended:
			if len(a.applied) == 0 {
				return wire.AdminResponse{}, net.ErrClosed
			}
		}
	}
}

// ready reports whether this node knows a leader, and its service has reached that leader's term.
func (m *Module) ready() bool {
	state := m.view.get()
	return state.leader != 0 && m.link.Progress().Term == state.term
}

// Status describes this node.
func (m *Module) Status() wire.MemberStatus {
	progress, state, image := m.link.Progress(), m.view.get(), m.images.Newest()
	first, _ := m.log.Range()
	status := wire.MemberStatus{
		ID: m.member, Role: wire.Follower, Address: m.config.Addresses[m.member], Term: state.term,
		// After a restart from an image, the agent is ahead of what Raft has told this process.
		CommitPosition: max(m.log.CommitPosition(), progress.Applied), AppliedPosition: progress.Applied, FirstPosition: first,
		ImagePosition: image.Position, ImageDigest: image.Digest, Suspended: progress.Suspended,
		StreamHoles: m.config.Streams.Store.Incomplete(),
	}
	if status.Quarantine = m.config.Quarantine; progress.Dispute.Position != 0 {
		status.SuspendedFor = disputeText(progress.Dispute)
	}
	if m.ctx.Err() == nil && !m.diverged.Load() {
		status.Ready = m.ready()
		if state.leader == m.member {
			status.Role = wire.Leader
		}
	}
	return status
}
