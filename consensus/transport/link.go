package transport

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const redialInterval = 20 * time.Millisecond

// GetConnection implements raftio.ITransport. The link dials when it has something to send.
func (t *Transport) GetConnection(_ context.Context, target string) (raftio.IConnection, error) {
	to, err := parseTarget(target)
	return &link{transport: t, to: to}, err
}

// link is the way to one peer, over one connection after another.
type link struct {
	transport *Transport
	to        ids.Replica

	mu       sync.Mutex
	current  *outbound
	failedAt time.Time
	batch    pb.MessageBatch
}

func (l *link) SendMessageBatch(batch pb.MessageBatch) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	requests := l.batch.Requests[:0]
	for i := range batch.Requests {
		if m, before := &batch.Requests[i], l.transport.raft.BeforeSend; before == nil || before(m) {
			requests = append(requests, *m)
		}
	}
	l.batch, l.batch.Requests = batch, requests
	if len(requests) > 0 && l.connect() && l.current.write(l.writeBatch) != nil {
		l.disconnect()
	}
	clear(requests)
	return nil
}

func (l *link) writeBatch(to io.Writer) error { return l.current.frames.writeMessages(to, l.batch) }

func (l *link) connect() bool {
	// The machine that a member has left may never answer again, not even with a reset.
	if l.current != nil && l.current.address == l.transport.config.Roster.Address(l.to.Member()).Peer && l.current.ready() == nil {
		return true
	}
	l.disconnect()
	if time.Since(l.failedAt) < redialInterval {
		return false
	}
	var err error
	if l.current, err = l.transport.dial(l.to, messageStream); err != nil {
		l.failedAt = time.Now()
		return false
	}
	return l.current.ready() == nil
}

func (l *link) disconnect() {
	if l.current != nil {
		l.current.close()
		l.current = nil
	}
}

func (l *link) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.disconnect()
}
