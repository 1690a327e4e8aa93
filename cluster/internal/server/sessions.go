package server

import (
	"cmp"
	"context"
	"net"

	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// MessagePath is the consensus module, as sessions need it.
type MessagePath interface {
	ServeSession(conn net.Conn, frames *wire.Reader, hello wire.Connect, from core.Caller) error
	Connections(principal string) (all, waiting int, err error)
}

// Sessions lets connections onto the message path.
type Sessions struct {
	Module MessagePath
	Link   *control.Link
	// Max is the limit on sessions until the log has given one.
	Max int64
	// AwaitExpectedLead returns at once unless this member is about to be elected.
	AwaitExpectedLead func(context.Context)
	// AwaitElection returns at once unless this member has just lost its leader, and expects another.
	AwaitElection func(context.Context)
}

func (s *Sessions) serve(c *client) error {
	hello, err := c.first.Connect()
	if err != nil {
		return err
	}
	if err := c.checkCluster(ids.Cluster{Name: hello.Cluster.Name}); err != nil {
		return err
	}
	s.AwaitExpectedLead(c.ctx)
	s.AwaitElection(c.ctx)
	if hello.Session == 0 {
		if err := s.checkRoom(c.conn, c.who.Name); err != nil {
			return err
		}
	}
	return s.Module.ServeSession(c.conn, c.frames, hello, core.Caller{Principal: c.who.Name, Admin: c.who.Admin, Address: c.conn.RemoteAddr().String()})
}

// checkRoom refuses to open a session when connections run short. Opens wait during a suspension, and
// must not take the last ones from the operator who would end it, or from sessions that come back. Nor may
// one principal's take the last from the others.
func (s *Sessions) checkRoom(conn net.Conn, principal string) error {
	connections, waiting, err := s.Module.Connections(principal)
	switch free := s.room() + spareConnections/2 - int64(connections); {
	case err != nil:
		return err
	case !accept.CanSpareDescriptor(conn, accept.NewSession):
		return refusef(schema.RefusalTooManySessions, "the leader is short of file descriptors; raise its limit on open files")
	case free <= 0:
		return refusef(schema.RefusalTooManySessions, "%d sessions are open or wait to be opened", connections)
	case !liveconfig.LeavesRoom(principal, int64(waiting), free):
		return refusef(schema.RefusalTooManySessions, "%d sessions of principal %q wait to be opened", waiting, principal)
	}
	return nil
}

// room is how many sessions may need a connection. Those from before a lower limit stay, and must be able to resume.
func (s *Sessions) room() int64 {
	config, _ := s.Link.Config()
	return max(cmp.Or(config.Limits.MaxSessions, s.Max), int64(s.Link.Progress().Sessions))
}
