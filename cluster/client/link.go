package client

import (
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// frameBytes leaves room, beside the largest message, for an answer's cursors or for the events before one.
const frameBytes = wire.MaxMessageBytes + 1<<20

// link is one connection to one node.
type link struct {
	conn    net.Conn
	address string
	frames  *wire.Reader
	// silence is how long a read waits. A node that is alive sends keepalives.
	silence time.Duration
}

// Read has a deadline for each read, not for each frame, so that a slow line can carry a large one.
func (l *link) Read(p []byte) (int, error) {
	if err := l.conn.SetReadDeadline(time.Now().Add(l.silence)); err != nil {
		return 0, err
	}
	return l.conn.Read(p)
}

// next returns a Refused frame as an error.
func (l *link) next() (wire.Frame, error) {
	frame, err := l.frames.Next(frameBytes)
	if err == nil && frame.Kind == schema.BodyRefused {
		err = &refusal{address: l.address, Refused: frame.Refused()}
	}
	return frame, err
}
