package client

import (
	"context"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/socket"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// connection is a session's state on one connection to a leader. Session.mu guards the fields after wake.
// Credit counts the bytes of runs on this connection.
type connection struct {
	*dial.Conn
	heartbeat time.Duration
	ackBytes  uint64
	wake      chan struct{}

	// parked is set while the goroutine that writes waits for wake. The writer is then for whoever holds the lock.
	parked bool
	writer *socket.Writer
	// single says that the application sends one message at a time, as far as the last frame shows. That left at sentAt.
	single bool
	sentAt time.Time
	// cursor is after the last message written, sent counts their bytes, and credit is the leader's grant.
	cursor       run.Cursor
	sent, credit uint64
	// arrived counts the bytes of replies, acked those that the leader has been told of.
	arrived, acked, granted uint64
	sentAck                 uint64
	sentClose, sentRelease  bool
}

func (c *connection) wakeWriter() {
	if c.parked {
		c.parked = false
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
}

const (
	// burstGap is the most time between two messages of a burst. A write takes about as long.
	burstGap = 20 * time.Microsecond
	// singleBytes is the largest message that Send writes itself.
	singleBytes = 16 << 10
)

// send follows a message that is queued while the writer is parked. A single one leaves on the caller's goroutine, which saves waking the writer's.
// Those of a burst are left to that goroutine, so that they share a frame.
func (c *connection) send(s *Session, size int) {
	c.single = c.single && size <= singleBytes && time.Since(c.sentAt) > burstGap
	if c.single {
		encoder := wire.BorrowEncoder()
		defer encoder.Return()
		frame := s.nextFrame(c, encoder, false)
		sent := frame != nil && c.writer.Write([][]byte{frame})
		c.sentAt = time.Now()
		if sent && c.cursor.Number == s.unapplied.Last() {
			return
		}
	}
	c.wakeWriter()
}

func (c *connection) unpark(s *Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.parked = false
}

// replyCredit is the grant that the leader should have: a window beyond the replies that the application has received.
// It never shrinks.
func (c *connection) replyCredit(s *Session) uint64 {
	window, held := uint64(receiveWindow), uint64(s.inbox.size)
	switch {
	case s.closing && s.closed != nil && !s.hasEverything():
		// Close must end even if nobody receives. What is left is in the outbox, whose size the cluster limits.
		held = 0
	case s.closing:
		window = closeWindow
	}
	return max(c.arrived+window, held+c.granted) - held
}

// needsAck reports whether an ack or a grant is worth a frame of its own.
func (c *connection) needsAck(s *Session) bool {
	if c.replyCredit(s)-c.granted >= receiveWindow/4 {
		return true
	}
	return s.acked > c.sentAck && (s.manualAcks || c.arrived-c.acked > c.ackBytes)
}

func (c *connection) grant(s *Session) {
	if c.needsAck(s) {
		c.wakeWriter()
	}
}

// serve reads until the connection fails. It always reads: the leader is held back by credit.
func (s *Session) serve(ctx context.Context, c *connection) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	keepOpen := context.AfterFunc(ctx, func() { _ = c.Close() })
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.write(ctx, c)
	}()
	for err == nil {
		err = s.readFrame(c)
	}
	keepOpen()
	_ = c.Close()
	cancel()
	<-stopped
	return err
}

// write leaves a broken connection to the reader, which may yet find a refusal or a close in it.
func (s *Session) write(ctx context.Context, c *connection) {
	ticker := time.NewTicker(c.heartbeat)
	defer ticker.Stop()
	// Send must not count a message as written to a connection that has ended.
	defer c.unpark(s)
	// A keepalive is due at the second tick after the last write.
	for ticks := 0; ; {
		wrote, err := s.writeFrame(c, ticks >= 2)
		if err != nil {
			return
		}
		if wrote {
			ticks = 0
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		case <-ticker.C:
			ticks++
		}
	}
}

func (s *Session) writeFrame(c *connection, keepalive bool) (wrote bool, err error) {
	encoder := wire.BorrowEncoder()
	defer encoder.Return()
	c.unpark(s)
	// Send may have left a part of its frame.
	if err := c.writer.Flush(); err != nil {
		return false, err
	}
	s.mu.Lock()
	frame := s.nextFrame(c, encoder, keepalive)
	c.parked = frame == nil
	s.mu.Unlock()
	if frame != nil {
		c.writer.Write([][]byte{frame})
	}
	return frame != nil, nil
}

func (s *Session) nextFrame(c *connection, encoder *wire.Encoder, keepalive bool) []byte {
	switch {
	case s.isOver() && !c.sentRelease:
		c.sentRelease = true
		return encoder.Release()
	case s.closing && s.unapplied.Size() == 0 && !c.sentClose:
		c.sentClose = true
		return encoder.Close()
	}
	var messages run.Run
	if s.closed == nil {
		messages = wire.NextRun(s.unapplied.Read, &c.cursor, max(c.credit, c.sent)-c.sent, s.maxMessageBytes)
		c.sent, s.written = c.sent+uint64(len(messages.Bytes)), max(s.written, c.cursor.Number)
	}
	if messages.Count == 0 && !keepalive && !c.needsAck(s) {
		return nil
	}
	if messages.Count > 0 {
		c.single = messages.Count == 1
		s.applied.broadcast() // there is room for Send
	} else if keepalive {
		s.unapplied.Shrink()
	}
	c.granted, c.acked, c.sentAck = c.replyCredit(s), c.arrived, s.acked
	return encoder.Ingress(wire.Ingress{Messages: messages, Received: s.acked, Credit: c.granted})
}

func (s *Session) readFrame(c *connection) error {
	frame, err := c.Next()
	if err != nil {
		return err
	}
	switch frame.Kind {
	case schema.BodyEgress:
		egress, err := frame.Egress()
		if err != nil {
			return err
		}
		return s.onEgress(c, egress)
	case schema.BodyClosed:
		return s.onClosed(c, frame.Closed())
	case schema.BodyRedirect:
		s.finder.successor = frame.Redirect()
		return errHandedOver
	}
	return frame.Unexpected()
}

func (s *Session) onEgress(c *connection, e wire.Egress) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.Replies.Count > 0 && e.Replies.First != s.received+1 {
		return fmt.Errorf("%w: a run starts at reply %d, where %d is next", wire.ErrMalformed, e.Replies.First, s.received+1)
	}
	if err := s.onApplied(e.Applied); err != nil {
		return err
	}
	s.received += uint64(e.Replies.Count)
	if !s.manualAcks {
		s.acked = s.received
	}
	c.arrived += uint64(len(e.Replies.Bytes))
	c.credit = max(c.credit, e.Credit)
	if e.Seen.Term != 0 {
		s.hello.Seen = e.Seen
	}
	if e.MaxMessageBytes != 0 {
		s.maxMessageBytes, c.ackBytes = e.MaxMessageBytes, uint64(e.AckBytes)
	}
	s.calls.dispatch(e.Replies, &s.inbox)
	s.calls.advance(progress{applied: e.Applied, lastReply: e.LastReply}, s.received)
	if s.inbox.size > 0 || s.closed != nil {
		s.arrived.broadcast()
	}
	if c.cursor.Number < s.unapplied.Last() || s.closing || s.closed != nil || c.needsAck(s) {
		c.wakeWriter()
	}
	return nil
}

func (s *Session) onApplied(applied uint64) error {
	if applied > s.written {
		return fmt.Errorf("%w: message %d is said to be applied, and only %d were sent", wire.ErrMalformed, applied, s.written)
	}
	if applied > s.unapplied.Head().Number {
		s.unapplied.Trim(applied)
		s.applied.broadcast()
	}
	return nil
}

func (s *Session) onClosed(c *connection, closed wire.Closed) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.onApplied(closed.Applied); err != nil {
		return err
	}
	s.closed = &closed
	if losesReplies(closed.Reason.Cause) {
		s.failCallsAfter(0) // any of them may lack a reply
	}
	s.calls.advance(progress{applied: closed.Applied, lastReply: closed.LastReply}, s.received)
	s.failCallsAfter(closed.Applied)
	s.applied.broadcast()
	s.arrived.broadcast()
	c.wakeWriter()
	return nil
}
