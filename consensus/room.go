package consensus

import (
	"fmt"
	"net"

	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// maxActions bounds the operators' requests that wait. Each is carried out even if its asker has gone, and
// before any message.
const maxActions = 16

// checkRoom refuses to open a session when connections run short. Opens wait during a suspension, and
// must not take the last ones from the operator who would end it, or from sessions that come back.
func (m *Module) checkRoom(conn net.Conn) error {
	connections := 0
	if err := m.asLeader(func(l *leadership) { connections = len(l.connections) }); err != nil {
		return err
	}
	switch {
	case !accept.Affordable(conn, accept.NewSession):
		return &refusal{Code: schema.RefusalTooManySessions, Text: "the leader is short of file descriptors; raise its limit on open files"}
	case int64(connections) >= m.sessionRoom()+spareConnections/2:
		return &refusal{Code: schema.RefusalTooManySessions, Text: fmt.Sprintf("%d sessions are open or wait to be opened", connections)}
	}
	return nil
}
