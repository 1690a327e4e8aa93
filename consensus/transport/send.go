package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

// idleTimeout gives up a peer that has stopped reading, or answering.
const idleTimeout = 10 * time.Second

// outbound is one dialled connection. Its context ends when the connection does.
type outbound struct {
	ctx     context.Context
	close   context.CancelFunc
	address string
	conn    net.Conn
	frames  frameWriter
}

// dial opens one of Raft's streams.
func (t *Transport) dial(to ids.Replica, s stream) (*outbound, error) {
	o, err := t.connect(t.ctx, t.config.Roster.Address(to.Member()).Peer, t.hello(to, s))
	if err != nil {
		return nil, err
	}
	// The peer never writes again, so a read returns only when it has gone. Without this, the first
	// message on a quiet link, typically a request for a vote, would vanish into a dead socket.
	go func() {
		_, _ = o.conn.Read(make([]byte, 1))
		o.close()
	}()
	return o, nil
}

// connect dials, greets and vets. The context bounds all that, and has no effect on the connection afterwards.
func (t *Transport) connect(ctx context.Context, address string, opening hello) (*outbound, error) {
	member := opening.To.Member()
	if address == "" {
		return nil, fmt.Errorf("member %d has no address", member)
	}
	o := &outbound{address: address}
	o.ctx, o.close = context.WithCancel(t.ctx)
	detach := context.AfterFunc(ctx, o.close)
	err := t.establish(o, opening)
	if !detach() {
		err = ctx.Err()
	}
	if err != nil {
		o.close()
		t.logRefusal(member, address, err)
		return nil, err
	}
	return o, nil
}

// establish sets o.conn. The end of o's context closes it, and so interrupts any step.
func (t *Transport) establish(o *outbound, opening hello) error {
	dialing, cancel := context.WithTimeout(o.ctx, handshakeTimeout)
	defer cancel()
	conn, err := t.config.Dial(dialing, o.address)
	if err != nil {
		return err
	}
	context.AfterFunc(o.ctx, func() { _ = conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return err
	}
	var reached ids.Replica
	o.conn, reached, err = t.greet(conn, opening)
	if err == nil && !opening.isGuest() {
		err = t.vet(o.conn, reached, true)
	}
	return errors.Join(err, conn.SetDeadline(time.Time{}))
}

func (t *Transport) logRefusal(peer lockstep.MemberID, address string, err error) {
	if errors.Is(err, pki.ErrUntrusted) || errors.As(err, new(refusal)) {
		t.complaints.Log(t.config.Logger, fmt.Sprintf("cannot connect to member %d", peer), "address", address, "reason", err.Error())
	}
}

func (o *outbound) ready() error {
	if err := o.ctx.Err(); err != nil {
		return err
	}
	return o.conn.SetWriteDeadline(time.Now().Add(idleTimeout))
}

// write keeps a frame's parts from being a system call each, which they would be under TLS.
func (o *outbound) write(frame func(to io.Writer) error) error {
	if secured, ok := o.conn.(*pki.Conn); ok {
		return secured.Gather(frame)
	}
	return frame(o.conn)
}

// SendChunk implements raftio.ISnapshotConnection. It does report errors, so that Raft starts over.
func (o *outbound) SendChunk(chunk pb.Chunk) error {
	if err := o.ready(); err != nil {
		return err
	}
	return o.write(func(to io.Writer) error { return o.frames.writeChunk(to, chunk) })
}

// Close implements raftio.ISnapshotConnection.
func (o *outbound) Close() { o.close() }

// GetSnapshotConnection implements raftio.ITransport.
func (t *Transport) GetSnapshotConnection(_ context.Context, target string) (raftio.ISnapshotConnection, error) {
	to, err := parseTarget(target)
	if err != nil {
		return nil, err
	}
	o, err := t.dial(to, snapshotStream)
	if err != nil {
		return nil, err
	}
	return o, nil
}
