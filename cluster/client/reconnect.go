package client

import (
	"context"
	"errors"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/socket"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// errHandedOver ends a connection whose leader has named its successor, which is tried first.
var errHandedOver = errors.New("the leader has handed over")

// keepConnected serves one connection after another until the session is over.
func (s *Session) keepConnected(ctx context.Context, c *connection) {
	defer s.abandon(nil)
	for {
		err := s.serve(ctx, c)
		// A broken connection is replaced. A fault in the protocol would only come again.
		if !errors.Is(err, ErrRefused) && !errors.Is(err, wire.ErrMalformed) && !s.delivered() {
			c, err = s.reconnect(ctx, c.Address, err)
		}
		if err != nil {
			s.finish(err)
			s.connector.close()
			s.connector.listener.notify(Notice{Kind: SessionClosed, Err: s.endError()}) // end no longer changes
			return
		}
	}
}

func (s *Session) reconnect(ctx context.Context, lost string, why error) (*connection, error) {
	s.mu.Lock()
	// A session that is over connects again only to say so.
	notify := ctx.Err() == nil && !s.hasEverything()
	s.mu.Unlock()
	if notify {
		s.connector.listener.notify(Notice{Kind: SessionDisconnected, Address: lost, Err: why})
	}
	c, err := s.connect(ctx)
	if notify && err == nil {
		s.connector.listener.notify(Notice{Kind: SessionResumed, Address: c.Address})
		s.connector.discovery.reconnected()
	}
	return c, err
}

func (s *Session) delivered() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The next Dial of a name would get this session again, so it must be released for certain.
	return s.isOver() && s.hello.Name == ""
}

// isOver reports whether the cluster may forget the session.
func (s *Session) isOver() bool { return s.hasEverything() && s.acked >= s.received }

// hasEverything reports whether the close and every reply before it have arrived.
func (s *Session) hasEverything() bool { return s.closed != nil && s.received >= s.closed.LastReply }

// connect opens or resumes the session. No other connection is being read, so received stands still.
func (s *Session) connect(ctx context.Context) (*connection, error) {
	var encoder wire.Encoder
	if s.hello.Session != 0 {
		s.mu.Lock()
		s.hello.Received, s.hello.FirstReply = s.acked, s.received+1
		s.mu.Unlock()
	}
	conn, answer, err := s.finder.open(ctx, func() []byte {
		s.hello.Connection++
		return encoder.Connect(s.hello)
	}, schema.BodyConnected)
	if err != nil {
		return nil, err
	}
	connected, err := answer.Connected()
	if err == nil {
		err = s.adopt(connected)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	s.hello.Cluster, s.hello.Session = connected.Cluster, connected.Session
	s.connector.discovery.recordGreeting(greeting{cluster: connected.Cluster.Name, leader: conn.Address, addresses: connected.Addresses, heartbeat: connected.Keepalive})
	conn.Silence = wire.MissedKeepalives * connected.Keepalive
	c := &connection{Conn: conn, writer: socket.NewWriter(conn.Conn), heartbeat: connected.Heartbeat, ackBytes: uint64(connected.AckBytes), wake: make(chan struct{}, 1)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connection = c
	return c, nil
}

func (s *Session) adopt(connected wire.Connected) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hello.Session == 0 {
		// An earlier holder may have got this far.
		before := connected.FirstReply - 1
		s.unapplied, s.written = run.NewQueue(connected.Applied), connected.Applied
		s.received, s.acked, s.inbox.taken = before, before, before
	}
	if err := s.onApplied(connected.Applied); err != nil {
		return err
	}
	// The cluster still takes what was sent under a higher limit.
	s.maxMessageBytes = connected.MaxMessageBytes
	return nil
}

// finish ends the session, for the reason that its last connection, or its last attempt at one, ended.
func (s *Session) finish(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	applied := s.unapplied.Head().Number
	end := &ClosedError{Applied: applied, Unknown: s.written - applied}
	if s.closed != nil {
		end = s.endError()
	}
	switch {
	case s.hasEverything():
	case dial.RefusedWith(err, schema.RefusalUnknownSession):
		end.RepliesLost = true
		if s.closed == nil {
			end.Reason.Cause = Expired
		}
	default:
		end.RepliesLost, end.Err = true, err
	}
	s.end = end
	s.failCallsAfter(0)
	s.applied.broadcast()
	s.arrived.broadcast()
}
