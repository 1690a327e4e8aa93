package service

import (
	"strings"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
)

// maxCloseText bounds the text of a close.
const maxCloseText = 1024

// spareOutboxBytes is shared between the sessions as buffer to keep for their next replies. Without a
// bound, every busy session would keep the memory of its largest burst.
const spareOutboxBytes = 256 << 20

type phase uint8

const (
	open     phase = iota
	farewell       // OnSessionClose is running
	closed         // kept, and resumable, until the client has acked the close or has expired
)

// ClientSession is one client's ordered, exactly-once stream of messages and replies. A service may
// keep the pointer until OnSessionClose; a snapshot stores the ID, and Cluster.Session finds it again.
type ClientSession struct {
	replica *replica
	outbox  *outbox.Outbox

	tokenHash batch.TokenHash
	// connection is the highest counter seen. Runs from any other connection are void.
	connection uint64
	applied    uint64
	phase      phase
	// reason is set as soon as a close is asked for, which is before the phase changes.
	reason CloseReason
	// refusing is set once a reply has been dropped: a later one would leave a gap.
	refusing bool

	// These last for one entry.
	cause   uint64
	idle    bool
	touched bool
}

// ID is the session's id.
func (s *ClientSession) ID() SessionID { return s.outbox.Session }

// Offer copies a reply to the session's outbox, from which it reaches the client once and in order.
// It never blocks. It returns false, on every replica alike, if the session has closed, or if this
// reply closes it by passing the limit on a message or on an outbox; there is no use in trying again.
func (s *ClientSession) Offer(reply []byte) bool {
	r := s.replica
	r.mustBeApplying("Offer")
	switch {
	case s.phase == closed || s.refusing:
		return false
	case int64(len(reply)) > r.limits.MaxMessageBytes:
		return s.refuse(ReplyTooLarge)
	case int64(s.outbox.Held()+outbox.Cost(reply)) > r.limits.OutboxHardBytes:
		return s.refuse(SlowConsumer)
	}
	s.outbox.Append(s.cause, reply)
	r.touch(s)
	return true
}

// refuse overrides any reason given before, since the client must learn that it has missed a reply.
func (s *ClientSession) refuse(cause CloseCause) bool {
	s.replica.requestClose(s, CloseReason{Cause: cause})
	s.reason, s.refusing = CloseReason{Cause: cause}, true
	return false
}

// Close ends the session once the running hook returns. The client gets every reply offered until
// then, and then the code and the first 1,024 bytes of the text. A second Close does nothing.
func (s *ClientSession) Close(code uint32, text string) {
	s.replica.mustBeApplying("Close")
	text = strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxCloseText)], ""))
	s.replica.requestClose(s, CloseReason{Cause: ClosedByService, Code: code, Text: text})
}

// publish shows egress what the entry has done to the session.
func (s *ClientSession) publish() {
	update := outbox.Update{Applied: s.applied, Idle: s.idle, Keep: spareOutboxBytes / max(len(s.replica.sessions.ordered), 1)}
	if s.phase == closed {
		update.Close = s.reason
	}
	s.outbox.Publish(update)
	s.idle, s.touched = false, false
}
