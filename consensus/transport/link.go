package transport

import (
	"context"
	"sync"
	"time"

	"github.com/lni/dragonboat/v4/raftio"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	redialInterval = 20 * time.Millisecond
	// maxQueuedBytes and maxQueuedMessages bound what waits for a slow or frozen peer.
	maxQueuedBytes    = 32 << 20
	maxQueuedMessages = 2048
	// inlineBytes is the most that the caller of Flush writes itself. A larger frame is worth another core.
	inlineBytes = 64 << 10
	// paceSlack lets a caller that comes often send a paced frame itself, so that the timer seldom fires.
	paceSlack = time.Millisecond
)

// Link is the way to one peer, over one connection after another. Any goroutine may call its methods, and none of them
// waits. What cannot be sent is dropped, and Raft sends it again. The link has a goroutine, for dialling, for large
// frames and for a socket that is full.
type Link struct {
	transport *Transport
	to        ids.Replica
	wake      chan struct{}
	timer     *time.Timer
	// sending is the goroutine's.
	sending Frame

	mu    sync.Mutex
	queue []pb.Message
	// bytes counts the commands in the queue.
	bytes int
	// report is the latest. It goes with the next frame if reportDue is set, and with the first of each connection.
	report    []byte
	reportDue bool
	// flushedAt is when a frame last left, and due is when the timer fires, if it is set.
	flushedAt, due time.Time
	// wanted says that a Flush has been left to the goroutine. While busy is set, current and failedAt are that goroutine's.
	wanted, busy bool
	current      *outbound
	failedAt     time.Time
}

// Link returns the one link to a peer. It dials when it has something to send.
func (t *Transport) Link(to ids.Replica) *Link {
	t.linksMu.Lock()
	defer t.linksMu.Unlock()
	l := t.links[to]
	if l == nil {
		l = &Link{transport: t, to: to, wake: make(chan struct{}, 1), timer: time.NewTimer(time.Hour)}
		l.timer.Stop()
		t.links[to] = l
		if t.ctx.Err() == nil {
			t.running.Go(l.run)
		}
	}
	return l
}

// Add queues a message for the next frame. Nobody may change its entries.
func (l *Link) Add(m *pb.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bytes > maxQueuedBytes || len(l.queue) >= maxQueuedMessages {
		return
	}
	l.queue = append(l.queue, *m)
	for i := range m.Entries {
		l.bytes += len(m.Entries[i].Cmd)
	}
}

// SetReport copies a report for the next frame, in place of any that has not left yet.
func (l *Link) SetReport(report []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.report, l.reportDue = append(l.report[:0], report...), true
}

// QueuedBytes counts the commands of the entries that have not left.
func (l *Link) QueuedBytes() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bytes
}

// Flush sends all that is queued.
func (l *Link) Flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flush(time.Now())
}

// Pace is Flush, unless a frame has left within an interval. It then waits for the end of that, or for an earlier Flush.
func (l *Link) Pace(interval time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	wait := interval - now.Sub(l.flushedAt)
	if wait <= 0 {
		l.flush(now)
	} else if due := now.Add(wait + paceSlack); l.hasFrame() && (l.due.IsZero() || due.Before(l.due)) {
		l.due = due
		l.timer.Reset(wait + paceSlack)
	}
}

func (l *Link) hasFrame() bool { return len(l.queue) > 0 || l.reportDue }

func (l *Link) flush(now time.Time) {
	if !l.hasFrame() {
		return
	}
	l.flushedAt = now
	if !l.due.IsZero() {
		l.due = time.Time{}
		l.timer.Stop()
	}
	switch {
	case l.busy:
		l.wanted = true
		return
	case now.Sub(l.failedAt) < redialInterval:
		l.queue, l.bytes = emptied(l.queue), 0
		return
	case l.bytes <= inlineBytes && l.isConnected():
		frame := l.current.frames.messages(Frame{Messages: l.queue, Report: l.takeReport()})
		sent := l.current.writer.Write(frame)
		clear(frame)
		l.queue, l.bytes = emptied(l.queue), 0
		if sent {
			return
		}
	default:
		l.wanted = true
	}
	l.busy = true
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func emptied(queue []pb.Message) []pb.Message {
	clear(queue)
	return queue[:0]
}

func (l *Link) takeReport() []byte {
	if !l.reportDue {
		return nil
	}
	l.reportDue = false
	return l.report
}

// isConnected is false once the member has moved, since the machine that it has left may never answer again, not even
// with a reset. It is also false once the transport is cut.
func (l *Link) isConnected() bool {
	o := l.current
	return o != nil && o.ctx.Err() == nil && o.address == l.transport.config.Roster.Address(l.to.Member()).Peer
}

func (l *Link) run() {
	for {
		select {
		case <-l.transport.ctx.Done():
			return
		case <-l.timer.C:
			l.Flush()
		case <-l.wake:
			l.drain()
		}
	}
}

// drain does what a Flush could not do without waiting.
func (l *Link) drain() {
	if l.current != nil && l.current.flush() != nil {
		l.current.close()
	}
	for {
		dialled := !l.isConnected()
		connected := !dialled || l.connect()

		l.mu.Lock()
		l.reportDue = l.reportDue || (dialled && l.report != nil)
		if !connected {
			l.queue, l.bytes, l.wanted = emptied(l.queue), 0, false
		}
		if !l.wanted {
			l.busy = false
			l.mu.Unlock()
			return
		}
		frame := &l.sending
		frame.Messages, l.queue, l.bytes, l.wanted = l.queue, frame.Messages, 0, false
		frame.Report = append(frame.Report[:0], l.takeReport()...)
		l.mu.Unlock()

		if l.current.send(l.current.frames.messages(*frame)) != nil {
			l.current.close()
		}
		frame.Messages = emptied(frame.Messages)
	}
}

func (l *Link) connect() bool {
	if l.current != nil {
		l.current.close()
	}
	var err error
	if l.current, err = l.transport.dial(l.to, messageStream); err != nil {
		l.failedAt = time.Now()
	}
	return err == nil
}

// GetConnection implements raftio.ITransport. The engine sends Raft's messages itself, so dragonboat's copies are dropped.
func (t *Transport) GetConnection(context.Context, string) (raftio.IConnection, error) {
	return discard{}, nil
}

type discard struct{}

func (discard) SendMessageBatch(pb.MessageBatch) error { return nil }
func (discard) Close()                                 {}
