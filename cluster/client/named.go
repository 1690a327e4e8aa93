package client

import (
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/settings"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

type (
	// Incarnation is the id of a cluster's history. A restore begins a new one. See [lockstep.Incarnation].
	Incarnation = lockstep.Incarnation
	// History says which history a cluster is in, and what it was restored from. See [lockstep.History].
	History = lockstep.History
)

// SessionConfig adjusts a session. The zero value gives one that ends with its process.
type SessionConfig struct {
	// Name lets the session outlive its process. A Dial with the same name and principal takes it over,
	// and the older holder's errors then match ErrSuperseded.
	Name string `yaml:"name,omitempty"`
	// ManualAcks has the cluster keep each reply until Session.Ack. Otherwise a reply is acked when it
	// arrives, and is lost if the process dies before it has been dealt with.
	ManualAcks bool `yaml:"-"`
	// FirstReply is the first reply that a takeover is to receive: the one after the last that was stored.
	// With 0, it is the oldest that has not been acked. Dial fails with ErrRepliesGone if the session does
	// not have it, and with ErrNoSession if it is above 1 and there is no such session.
	FirstReply uint64 `yaml:"-"`
	// Incarnation is the history that the caller's own records are of: what Session.Incarnation was. In a later one,
	// Dial fails with ErrOtherIncarnation. With 0 it does so only if the session is from before a restore. To take
	// such a session over, give the present incarnation, from Status, and no FirstReply; Applied and NextReply then
	// say what is left.
	Incarnation Incarnation `yaml:"-"`
	// DisconnectTimeout is the silence after which the service gets OnSessionDisconnect. The default is a second.
	DisconnectTimeout time.Duration `yaml:"disconnect_timeout,omitempty"`
	// Timeout is the silence after which the session expires. The default is the cluster's session
	// timeout, and at least an hour with a Name.
	Timeout time.Duration `yaml:"timeout,omitempty"`
}

func (c SessionConfig) validate() error {
	if err := wire.CheckSessionName(c.Name); err != nil {
		return settings.Bad("session.name", "%v", err)
	}
	if err := wire.CheckTimeout(c.DisconnectTimeout); err != nil {
		return settings.Bad("session.disconnect_timeout", "%v", err)
	}
	if err := wire.CheckTimeout(c.Timeout); err != nil {
		return settings.Bad("session.timeout", "%v", err)
	}
	return nil
}

var errDetached = errors.New("the client has detached")

// Applied is the last message known to be applied. Right after a takeover it is exact: no later message
// of an earlier holder will ever be applied, and Send goes on from it.
func (s *Session) Applied() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unapplied.Head().Number
}

// NextReply is the number of the reply that the next receive returns.
func (s *Session) NextReply() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inbox.taken + 1
}

// Incarnation is the history that the session's numbers are of. Store it with them, for SessionConfig.
func (s *Session) Incarnation() Incarnation { return s.incarnation }

// Ack says that the replies up to a number are stored, so that the cluster may forget them. It does not
// wait. It is for a session with ManualAcks, whose messages wait while its outbox is full of unacked replies.
func (s *Session) Ack(reply uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.manualAcks:
		return errors.New("the session acks by itself, since it was not opened with ManualAcks")
	case reply > s.inbox.taken:
		return fmt.Errorf("reply %d cannot be acked, since the last one received is %d", reply, s.inbox.taken)
	}
	s.acked = max(s.acked, reply)
	s.connection.wakeWriter()
	return nil
}

// Detach lets go of the session without closing it, as the death of the process would. One with a name
// can then be taken over until it expires.
func (s *Session) Detach() {
	s.abandon(errDetached)
	<-s.done
}
