package servicetest

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/service"
)

// Client is who opens a session. The zero value is an anonymous client.
type Client struct {
	// Name is the session's name, if it has one, and Principal is who the client is taken to be.
	Name, Principal string
	// Admin makes the principal an admin.
	Admin bool
	// Address is where its connections come from. The default is 127.0.0.1:1.
	Address string
}

// Session is a client's end of a session. While it is connected, it acks its replies with the next entry.
// Once it has closed, what it sends goes nowhere.
type Session struct {
	c            *Cluster
	id           service.SessionID
	client       Client
	token        batch.TokenHash
	epoch        uint64
	disconnected bool
	removed      bool // the agent no longer has the session

	sent            uint64
	received, acked uint64
	replies         [][]byte
	reason          service.CloseReason
}

// Open opens a session. If one of the same name and principal exists, Open takes it over and returns it.
func (c *Cluster) Open(client Client) *Session {
	c.t.Helper()
	c.step(func() string { return fmt.Sprintf("a session opens for %+v", client) })
	if max(len(client.Name), len(client.Principal), len(client.Address)) > batch.MaxNameBytes {
		c.check(fmt.Errorf("a name, a principal or an address has at most %d bytes", batch.MaxNameBytes))
	}
	// A closed session holds its name and its place until an entry has released it.
	for slices.ContainsFunc(c.sessions, func(s *Session) bool { return s.reason.Cause != 0 }) {
		c.check(c.commit(batch.Batch{}))
	}
	i := slices.IndexFunc(c.sessions, func(s *Session) bool {
		return client.Name != "" && s.client.Name == client.Name && s.client.Principal == client.Principal
	})
	if i < 0 {
		c.lastSession++
		i, c.sessions = len(c.sessions), append(c.sessions, &Session{c: c, id: c.lastSession})
	}
	s := c.sessions[i]
	s.client = client
	binary.LittleEndian.PutUint64(s.token[:], c.connects)
	c.check(s.connect(0))
	if s.removed {
		c.check(errors.New("the cluster has as many sessions as its limits allow, in all or for this principal"))
	}
	return s
}

// ID is the id that the service sees.
func (s *Session) ID() service.SessionID { return s.id }

// Send commits one entry with the messages, after a Resume if the client was away. What the service offers to
// itself waits for the next entry, so the test can put other steps between the slices of a long job.
func (s *Session) Send(messages ...[]byte) {
	s.c.t.Helper()
	s.c.step(func() string {
		if len(messages) == 1 {
			return fmt.Sprintf("session %d sends %s", s.id, excerpt(string(messages[0]), 0))
		}
		return fmt.Sprintf("session %d sends %d messages", s.id, len(messages))
	})
	queue := run.NewQueue(s.sent)
	for _, msg := range messages {
		s.c.check(s.c.checkSize(msg))
		copy(queue.Append(len(msg)), msg)
	}
	s.sent = queue.Last()
	s.c.check(s.resume())
	s.c.check(s.c.commit(batch.Batch{Runs: []batch.Run{{Session: s.id, Epoch: s.epoch, Received: s.received, Messages: queue.Take(math.MaxInt)}}}))
}

// Call is Send, Advance(0) and Receive in one step.
func (s *Session) Call(msg []byte) [][]byte {
	s.c.t.Helper()
	s.Send(msg)
	s.c.check(s.c.runUntil(s.c.now))
	return s.Receive()
}

// Receive returns the replies that have come since the last Receive or Call. None comes while the client is away.
func (s *Session) Receive() [][]byte {
	replies := s.replies
	s.replies = nil
	return replies
}

// Closed returns why the session has ended, if the client has been told.
func (s *Session) Closed() (reason service.CloseReason, closed bool) {
	return s.reason, s.reason.Cause != 0
}

// Disconnect has the client stay silent past its disconnect timeout.
func (s *Session) Disconnect() {
	s.c.t.Helper()
	s.c.step(func() string { return fmt.Sprintf("session %d disconnects", s.id) })
	s.disconnected = true
	s.c.check(s.end(schema.EndingDisconnected))
}

// Resume brings the client back, if it was away.
func (s *Session) Resume() {
	s.c.t.Helper()
	s.c.step(func() string { return fmt.Sprintf("session %d resumes", s.id) })
	s.c.check(s.resume())
}

// Close has the client close the session, after a Resume if it was away.
func (s *Session) Close() {
	s.c.t.Helper()
	s.c.step(func() string { return fmt.Sprintf("session %d closes", s.id) })
	s.c.check(s.resume())
	s.c.check(s.end(schema.EndingClient))
}

// CloseAsOperator does what "lockstep session close" does.
func (s *Session) CloseAsOperator(reason string) {
	s.c.t.Helper()
	s.c.step(func() string { return fmt.Sprintf("an operator closes session %d", s.id) })
	request := &batch.SessionClose{CloseRequest: lockstep.CloseRequest{ID: s.id, Reason: reason}}
	s.c.check(request.Check())
	s.c.check(s.c.commit(batch.Batch{Action: batch.ClusterActionRequest{Action: schema.ActionCloseSessions, Close: request}}))
}

// Expire has the client stay silent past its session timeout. No session expires by Advance alone.
func (s *Session) Expire() {
	s.c.t.Helper()
	s.c.step(func() string { return fmt.Sprintf("session %d expires", s.id) })
	s.disconnected = true
	s.c.check(s.end(schema.EndingExpired))
	if s.reason.Cause == 0 {
		s.reason.Cause = service.Expired
	}
}

func (s *Session) resume() error {
	if !s.disconnected || s.removed {
		return nil
	}
	return s.connect(s.id)
}

func (s *Session) connect(id service.SessionID) error {
	s.c.connects++
	s.epoch, s.disconnected = s.epoch+1, false
	return s.c.commit(batch.Batch{Connects: []batch.Connect{{
		Session: id, TokenHash: s.token, Connection: s.c.connects, Received: s.received,
		Principal: s.client.Principal, Name: s.client.Name, Admin: s.client.Admin, Address: cmp.Or(s.client.Address, "127.0.0.1:1"),
	}}})
}

func (s *Session) end(ending schema.Ending) error {
	return s.c.commit(batch.Batch{Ends: []batch.End{{Session: s.id, Ending: ending, Epoch: s.epoch}}})
}

// addAcks puts the acks before the messages, so that the replies to those have all the room that the acks free.
func (c *Cluster) addAcks(b *batch.Batch) {
	var acks []batch.Run
	for _, s := range c.sessions {
		if s.reason.Cause != 0 {
			b.Ends = append(b.Ends, batch.End{Session: s.id, Ending: schema.EndingReleased, Epoch: s.epoch})
		} else if s.acked < s.received {
			acks = append(acks, batch.Run{Session: s.id, Epoch: s.epoch, Received: s.received})
			s.acked = s.received
		}
	}
	b.Runs = append(acks, b.Runs...)
}

// deliver does the work of egress. The agent's sessions are those of c.sessions that it has not just forgotten.
func (c *Cluster) deliver() {
	held := c.original.agent.Sessions()
	c.sessions = slices.DeleteFunc(c.sessions, func(s *Session) bool {
		s.removed = len(held) == 0 || held[0].Outbox.Session != s.id
		if s.removed {
			return true
		}
		if !s.disconnected {
			s.received, s.reason = readOutbox(held[0].Outbox, s.received, func(reply []byte) {
				s.replies = append(s.replies, slices.Clone(reply))
			})
		}
		held = held[1:]
		return false
	})
}
