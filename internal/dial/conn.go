package dial

import (
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// DefaultSilence is how long a node may be silent before it has said how often it will speak.
	DefaultSilence = wire.MissedKeepalives * wire.MaxKeepalive
	// maxFrameBytes leaves room, beside the largest message, for an answer's cursors or for the events before one.
	maxFrameBytes = wire.MaxMessageBytes + 1<<20
)

// Conn is a connection to one node. One goroutine may read frames while another writes.
type Conn struct {
	net.Conn
	// Address is the one that was dialled.
	Address string
	// Silence is how long a read waits. A node that is alive sends keepalives.
	Silence time.Duration

	frames     *wire.Reader
	frameLimit int
}

// NewConn reads a node's frames from conn.
func NewConn(conn net.Conn, address string) *Conn {
	c := &Conn{Conn: conn, Address: address, Silence: DefaultSilence, frameLimit: maxFrameBytes}
	c.frames = wire.NewReader(c)
	return c
}

// Read has a deadline for each read, not for each frame, so that a slow network can carry a large one.
func (c *Conn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.Silence)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// Next returns the next frame, which is valid until the one after it is read. A Refused frame becomes a *Refusal.
func (c *Conn) Next() (wire.Frame, error) {
	frame, err := c.frames.Next(c.frameLimit)
	if err == nil && frame.Kind == schema.BodyRefused {
		err = &Refusal{Address: c.Address, Refused: frame.Refused()}
	}
	return frame, err
}
