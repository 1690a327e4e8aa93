package consensus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// handshakeTimeout is the time that a connection has for its first frame.
	handshakeTimeout = 5 * time.Second
	// sayTimeout is the time that a client has to take a frame outside a running session.
	sayTimeout = time.Second
	// spareConnections may be open beyond one for each session allowed.
	spareConnections = 1024
)

func (m *Module) accept(conn net.Conn) {
	if m.connections.Add(1) > m.config.Limits.MaxSessions+spareConnections {
		m.connections.Add(-1)
		_ = conn.Close()
		return
	}
	m.running.Go(func() {
		defer m.connections.Add(-1)
		defer conn.Close()
		m.serve(conn)
	})
}

func (m *Module) serve(conn net.Conn) {
	frames := wire.NewReader(conn)
	spare := context.AfterFunc(m.ctx, func() { _ = conn.Close() })
	first, err := readFirstFrame(conn, frames)
	if !spare() {
		return
	}
	var refused *refusal
	switch {
	case err != nil:
	case first.Kind == schema.BodyConnect:
		err = m.serveSession(conn, frames, first)
	case first.Kind == schema.BodyAdmin:
		err = m.serveAdmin(conn, first)
	default:
		err = first.Unexpected()
	}
	var encoder wire.Encoder
	var redirect *redirection
	switch {
	case errors.As(err, &redirect):
		say(conn, encoder.Redirect(redirect.address))
	case errors.As(err, &refused):
		say(conn, encoder.Refused(wire.Refused(*refused)))
	case errors.Is(err, wire.ErrMalformed):
		m.logger.Debug("refused a client", "from", conn.RemoteAddr().String(), "error", err)
		say(conn, encoder.Refused(wire.Refused{Code: schema.RefusalMalformed, Text: err.Error()}))
	}
}

func readFirstFrame(conn net.Conn, frames *wire.Reader) (wire.Frame, error) {
	if err := conn.SetReadDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return wire.Frame{}, err
	}
	var preamble [len(wire.Magic) + 1]byte
	if _, err := io.ReadFull(conn, preamble[:]); err != nil {
		return wire.Frame{}, err
	}
	if string(preamble[:len(wire.Magic)]) != wire.Magic {
		return wire.Frame{}, errors.New("not a Lockstep client")
	}
	if version := preamble[len(wire.Magic)]; version != wire.Version {
		text := fmt.Sprintf("the client speaks protocol version %d, and this node version %d", version, wire.Version)
		return wire.Frame{}, &refusal{Code: schema.RefusalUnsupportedVersion, Text: text}
	}
	first, err := frames.Next(wire.ControlBytes)
	return first, errors.Join(err, conn.SetReadDeadline(time.Time{}))
}

func say(conn net.Conn, frame []byte) {
	if conn.SetWriteDeadline(time.Now().Add(sayTimeout)) == nil {
		_, _ = conn.Write(frame)
	}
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
	}
	return "a later connection owns the session"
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
		return &redirection{address: m.config.Addresses[m.leader]}
	}
	do(l)
	m.propose(l)
	return nil
}
