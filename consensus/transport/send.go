package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// idleTimeout gives up a peer that has stopped reading, or answering.
const idleTimeout = 10 * time.Second

// outbound is one dialled connection. Its context ends when the connection does.
type outbound struct {
	ctx    context.Context
	close  context.CancelFunc
	conn   net.Conn
	frames frameWriter
}

func (t *Transport) dial(to ids.Member, s stream) (*outbound, error) {
	address, known := t.config.Addresses[to]
	if !known {
		return nil, fmt.Errorf("member %d has no address", to)
	}
	dialing, cancel := context.WithTimeout(t.ctx, handshakeTimeout)
	defer cancel()
	conn, err := t.config.Dial(dialing, address)
	if err != nil {
		return nil, err
	}
	o := &outbound{conn: conn}
	o.ctx, o.close = context.WithCancel(t.ctx)
	context.AfterFunc(o.ctx, func() { _ = conn.Close() })
	err = errors.Join(conn.SetDeadline(time.Now().Add(handshakeTimeout)), t.greet(conn, to, s), conn.SetDeadline(time.Time{}))
	if err != nil {
		o.close()
		t.logRefusal(to, err)
		return nil, err
	}
	if s == exchangeStream {
		return o, nil
	}
	// The peer never writes again, so a read returns only when it has gone. Without this, the first
	// message on a quiet link, typically a request for a vote, would vanish into a dead socket.
	go func() {
		_, _ = conn.Read(make([]byte, 1))
		o.close()
	}()
	return o, nil
}

func (t *Transport) logRefusal(peer ids.Member, err error) {
	var r refusal
	if !errors.As(err, &r) {
		return
	}
	if _, logged := t.refused.LoadOrStore([2]uint64{uint64(peer), uint64(r.verdict)}, true); !logged {
		t.config.Logger.Warn("a peer refuses this node", "peer", peer, "address", t.config.Addresses[peer], "reason", r.Error())
	}
}

func (o *outbound) ready() error {
	if err := o.ctx.Err(); err != nil {
		return err
	}
	return o.conn.SetWriteDeadline(time.Now().Add(idleTimeout))
}

// SendChunk implements raftio.ISnapshotConnection. It does report errors, so that Raft starts over.
func (o *outbound) SendChunk(chunk pb.Chunk) error {
	if err := o.ready(); err != nil {
		return err
	}
	return o.frames.writeChunk(o.conn, chunk)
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
