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

const (
	redialInterval = 20 * time.Millisecond
	// holdTime is the longest that a message with nothing but a commit index waits for company.
	holdTime = 5 * time.Millisecond
)

// GetConnection implements raftio.ITransport. The link dials when it has something to send.
func (t *Transport) GetConnection(_ context.Context, target string) (raftio.IConnection, error) {
	to, err := parseTarget(target)
	l := &link{transport: t, to: to}
	l.timer = time.AfterFunc(holdTime, l.release)
	return l, err
}

// link is the way to one peer, over one connection after another.
//
// A leader tells its followers of each commit with an empty Replicate, which each of them answers. That
// would double the messages, and put them in the way of the next entry. So the link holds such a
// message back, and drops it if another Replicate, which says as much, comes first.
type link struct {
	transport *Transport
	to        ids.Replica
	timer     *time.Timer

	mu             sync.Mutex
	current        *outbound
	failedAt       time.Time
	batch          pb.MessageBatch
	held           pb.Message
	holding, armed bool
}

func (l *link) SendMessageBatch(batch pb.MessageBatch) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	requests := l.batch.Requests[:0]
	for i := range batch.Requests {
		m := &batch.Requests[i]
		if before := l.transport.config.BeforeSend; before != nil && !before(m) {
			continue
		}
		if l.holding && (m.Type != pb.Replicate || m.Term != l.held.Term) {
			requests = append(requests, l.held)
		}
		if l.holding = m.Type == pb.Replicate && len(m.Entries) == 0; l.holding {
			l.held = *m
		} else {
			requests = append(requests, *m)
		}
	}
	l.batch, l.batch.Requests = batch, requests
	l.send()
	if l.holding && !l.armed {
		l.armed = true
		l.timer.Reset(holdTime)
	}
	return nil
}

func (l *link) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.armed = false; l.holding {
		l.holding, l.batch.Requests = false, append(l.batch.Requests[:0], l.held)
		l.send()
	}
}

func (l *link) send() {
	if len(l.batch.Requests) > 0 && l.connect() && l.current.write(l.writeBatch) != nil {
		l.disconnect()
	}
	clear(l.batch.Requests)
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
	l.timer.Stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holding = false
	l.disconnect()
}
