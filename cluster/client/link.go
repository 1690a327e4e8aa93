package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const dialTimeout = time.Second

var errUnanswered = errors.New("the leader took the request and went away, so its outcome is unknown")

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
	frame, err := l.frames.Next(wire.FrameBytes(wire.MaxMessageBytes))
	if err == nil && frame.Kind == schema.BodyRefused {
		err = &refusal{address: l.address, Refused: frame.Refused()}
	}
	return frame, err
}

// ask opens a connection with a first frame, and returns the answer. The caller closes the link.
func ask(ctx context.Context, address string, request []byte) (*link, wire.Frame, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, wire.Frame{}, err
	}
	l := &link{conn: conn, address: address, silence: wire.MissedKeepalives * wire.MaxKeepalive}
	l.frames = wire.NewReader(l)
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, err = conn.Write(append(append([]byte(wire.Magic), wire.Version), request...))
	answer := wire.Frame{Kind: schema.BodyEgress}
	for taken := false; err == nil && answer.Kind == schema.BodyEgress; taken = true {
		if answer, err = l.next(); err != nil && taken && !errors.Is(err, ErrRefused) {
			err = fmt.Errorf("%w: %s: %s", errUnanswered, address, err.Error())
		}
	}
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, wire.Frame{}, err
	}
	return l, answer, nil
}
