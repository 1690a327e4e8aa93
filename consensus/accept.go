package consensus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// sayTimeout is the time that a client has to take a frame outside a running session.
	sayTimeout = time.Second
	// slowLineBytes is how much of a long answer it has to take in each sayTimeout.
	slowLineBytes = 128 << 10
	// spareConnections may be open beyond one for each session and reader allowed.
	spareConnections = 1024
)

func newGate(limit int) *accept.Gate {
	text := "the node has as many connections that are not yet authenticated as max_unauthenticated allows"
	return accept.NewGate(limit, new(wire.Encoder).Refused(wire.Refused{Code: schema.RefusalBusy, Text: text}))
}

func (m *Module) accept(conn net.Conn) {
	stranger := m.gate.Enter(conn)
	if stranger == nil || stranger.Displaced {
		m.complaints.Log(m.logger, "the client port turns connections away, since max_unauthenticated is reached", "latest", conn.RemoteAddr().String())
	}
	if stranger == nil {
		return
	}
	m.running.Go(func() {
		defer conn.Close()
		defer func() { _ = stranger.Leave() }()
		m.serve(stranger)
	})
}

func (m *Module) serve(stranger *accept.Stranger) {
	c := &caller{conn: stranger}
	spare := context.AfterFunc(m.ctx, func() { _ = stranger.Close() })
	err := m.identify(c, stranger)
	if !spare() {
		return
	}
	if err == nil && c.member != 0 {
		err = m.serveAdmin(c.first, &adminCall{conn: c.conn, member: c.member})
	} else if err == nil {
		err = m.dispatch(c.conn, c.frames, c.first, c.who)
	}
	m.dismiss(c.conn, err)
}

// dispatch serves an authenticated connection. Each kind must pass authorize before it does anything.
func (m *Module) dispatch(conn net.Conn, frames *wire.Reader, first wire.Frame, who auth.Principal) error {
	// Readers and watchers have limits of their own, so that they never take the place of a session.
	if first.Kind == schema.BodyRead {
		return m.serveReader(conn, frames, first, who)
	}
	if first.Kind == schema.BodyWatch {
		return m.serveWatcher(conn, frames, first, who)
	}
	defer m.connections.Add(-1)
	if limit := m.sessionRoom() + m.config.Streams.MaxReaders + spareConnections; m.connections.Add(1) > limit {
		return &refusal{Code: schema.RefusalBusy, Text: fmt.Sprintf("the node has %d connections, which is its limit", limit)}
	}
	switch first.Kind {
	case schema.BodyConnect:
		if err := m.authorize(conn, auth.Request{Principal: who, Action: auth.Session}); err != nil {
			return err
		}
		m.sessionConnections.Add(1)
		defer m.sessionConnections.Add(-1)
		return m.serveSession(conn, frames, first, who)
	case schema.BodyAdmin:
		return m.serveAdmin(first, &adminCall{conn: conn, frames: frames, who: who})
	}
	return first.Unexpected()
}

// dismiss tells a client why its connection ends, if that is more than a broken line.
func (m *Module) dismiss(conn net.Conn, err error) {
	var (
		encoder  wire.Encoder
		redirect *redirection
		refused  *refusal
	)
	switch {
	case errors.As(err, &redirect):
		say(conn, encoder.Redirect(redirect.address))
	case errors.As(err, &refused):
		if code := refused.Code; code == schema.RefusalTLSMismatch || code == schema.RefusalUnauthenticated || code == schema.RefusalForbidden {
			m.complaints.Log(m.logger, "refused a client: "+code.String(), "from", conn.RemoteAddr().String(), "reason", refused.Text)
		}
		say(conn, encoder.Refused(wire.Refused(*refused)))
	case errors.Is(err, wire.ErrMalformed):
		m.logger.Debug("refused a client", "from", conn.RemoteAddr().String(), "error", err)
		say(conn, encoder.Refused(wire.Refused{Code: schema.RefusalMalformed, Text: err.Error()}))
	case errors.Is(err, errHandshake):
		m.logger.Debug("lost a client", "from", conn.RemoteAddr().String(), "error", err)
	}
}

// say reports whether the frame was written.
func say(conn net.Conn, frame []byte) bool { return sayWithin(conn, frame, sayTimeout) }

func sayWithin(conn net.Conn, frame []byte, timeout time.Duration) bool {
	err := conn.SetWriteDeadline(time.Now().Add(timeout))
	if err == nil {
		_, err = conn.Write(frame)
	}
	return err == nil
}

// A refusal or a redirection is an error that the client is sent.
type (
	refusal     wire.Refused
	redirection struct{ address string }
)

func (r *refusal) Error() string     { return r.Text }
func (r *redirection) Error() string { return "not the leader" }

func refusalText(code schema.Refusal, limits batch.Limits) string {
	switch code {
	case schema.RefusalTooManySessions:
		return fmt.Sprintf("the cluster has %d sessions, which is its limit", limits.MaxSessions)
	case schema.RefusalUnknownSession:
		return "the cluster has no such session"
	case schema.RefusalSuperseded:
		return "another client has taken the session over"
	case schema.RefusalOtherIncarnation:
		return "the cluster has been restored, recovered or formatted since, or an operator has accepted a loss, and may lack what this client has seen"
	case schema.RefusalEarlierIncarnation:
		return "the node is of an earlier incarnation than the client"
	case schema.RefusalRepliesGone:
		return "the first reply asked for has been acked, or has not been offered"
	}
	return "a later connection owns the session"
}

// forked refuses a client that has been told something which this history lacks.
func forked(proof string) *refusal {
	return &refusal{Code: schema.RefusalOtherIncarnation, Text: "the cluster's history has forked from the one that this client has seen: " + proof}
}

// checkCluster compares as much as the client knows.
func (m *Module) checkCluster(want ids.Cluster) error {
	switch {
	case want.Name != "" && want.Name != m.cluster.Name:
		return &refusal{Code: schema.RefusalWrongCluster, Text: fmt.Sprintf("the node belongs to cluster %q", m.cluster.Name)}
	case want.Incarnation != 0 && want.Incarnation != m.cluster.Incarnation:
		return &refusal{Code: schema.RefusalWrongCluster, Text: "the node belongs to another incarnation of the cluster"}
	}
	return nil
}

// asLeader calls do under the lock if this node leads, and then proposes what do has queued.
func (m *Module) asLeader(do func(*leadership)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.followLeader(m.view.get())
	l := m.leadership
	if l == nil && m.leader == m.member {
		return &redirection{} // it is stopping
	} else if l == nil {
		return &redirection{address: m.roster.Address(cmp.Or(m.leader, m.handover.successor)).Client}
	}
	do(l)
	m.propose(l)
	return nil
}
