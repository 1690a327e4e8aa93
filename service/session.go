package service

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// spareOutboxBytes is shared between the sessions as buffer to keep for their next replies. Without a
// bound, every busy session would keep the memory of its largest burst.
const spareOutboxBytes = 256 << 20

type phase uint8

const (
	phaseOpen    phase = iota
	phaseClosing       // OnSessionClose is running
	phaseClosed        // kept, and resumable, until the client has acked the close or has expired
)

// ClientSession is one client's ordered, exactly-once stream of messages and replies. A service may
// keep the pointer until OnSessionClose; a snapshot stores the ID, and Cluster.Session finds it again.
type ClientSession struct {
	replica *replica
	outbox  *outbox.Outbox

	name      sessionName
	admin     bool
	address   string
	tokenHash batch.TokenHash
	// connection is the highest counter seen from the token's holder.
	connection uint64
	// epoch counts the connects. Messages from an earlier epoch are ignored, and so are all while disconnected.
	epoch        uint64
	disconnected bool
	timeouts     batch.Timeouts
	// silence is kept only for the next leader. No hook sees it, so it is no part of the digest.
	silence batch.Silence
	// maxMessage is the highest max_message_bytes since the client took the session. It may have sent by that
	// limit before it heard of a lower one, and the service may answer in kind.
	maxMessage int64
	applied    uint64
	phase      phase
	// reason is set as soon as a close is asked for, which is before the phase changes.
	reason CloseReason
	// droppedReply is set once a reply has been dropped. No later reply is accepted, since the client would see a gap.
	droppedReply bool
	// inherited is set from a restore until a client that knows of it takes the session over.
	inherited bool
	// dismissed is set once an operator has closed the session. It then takes none of the places of max_sessions.
	dismissed bool

	// These last for one entry. openSkipped is set if OnSessionOpen was skipped.
	openSkipped bool
	cause       uint64 // the number of the message being applied, which its replies carry
	offered     int    // the bytes appended
	idle        bool   // the client's latest run had no messages
	touched     bool
}

// ID is the session's id.
func (s *ClientSession) ID() SessionID { return s.outbox.Session }

// Name is what the client called the session, or empty. Together with the principal it is unique.
func (s *ClientSession) Name() string { return s.name.name }

// Principal is who the client was authenticated as, or empty in a cluster without authentication.
func (s *ClientSession) Principal() string { return s.name.principal }

// Admin reports whether the credential of the session's latest connection was an admin's.
func (s *ClientSession) Admin() bool { return s.admin }

// Address is where the session's latest connection came from, as its leader saw it. That may be a proxy's.
func (s *ClientSession) Address() string { return s.address }

// Connected is false from OnSessionDisconnect until OnSessionResume.
func (s *ClientSession) Connected() bool { return !s.disconnected }

// Room is how many bytes the outbox takes before it reaches its soft limit. A reply takes 12 more than
// its length. Room comes back as the client acks, and only between hooks.
func (s *ClientSession) Room() int {
	return max(int(s.replica.limits.OutboxSoftBytes)-s.outbox.Held(), 0)
}

// Offer copies a reply to the session's outbox, from which it reaches the client once and in order.
// It never blocks. It returns false, on every replica alike, if the session has closed, or if this
// reply closes it by passing the limit on a message or on an outbox; there is no use in trying again.
func (s *ClientSession) Offer(reply []byte) bool {
	r := s.replica
	r.mustBeApplying("Offer")
	switch {
	case s.phase == phaseClosed || s.droppedReply:
		return false
	case int64(len(reply)) > s.maxMessage:
		return s.dropReply(ReplyTooLarge)
	case int64(s.outbox.Held()+outbox.Cost(reply)) > r.limits.OutboxHardBytes:
		return s.dropReply(SlowConsumer)
	}
	s.outbox.Append(s.cause, reply)
	s.offered += outbox.Cost(reply)
	r.touched.add(s)
	r.outboxBytes += int64(outbox.Cost(reply))
	for r.outboxBytes > max(r.limits.OutboxTotalBytes, 0) {
		r.evictFullest()
	}
	return !s.droppedReply
}

// evictFullest drops an outbox at once, since a close alone frees nothing until the client acks or expires.
func (r *replica) evictFullest() {
	s := slices.MaxFunc(r.sessions.ordered, func(a, b *ClientSession) int { return cmp.Compare(a.outbox.Held(), b.outbox.Held()) })
	r.outboxBytes -= int64(s.outbox.Held())
	s.outbox.Discard()
	s.offered = 0
	s.dropReply(SlowConsumer)
	r.touched.add(s)
}

func (s *ClientSession) ack(received uint64) {
	held := s.outbox.Held()
	s.outbox.Ack(received)
	if freed := held - s.outbox.Held(); freed > 0 {
		s.replica.outboxBytes -= int64(freed)
		s.silence.Unacking = 0
	}
	s.replica.touched.add(s)
}

func (s *ClientSession) state() control.Session {
	acked, _ := s.outbox.Span()
	return control.Session{
		Outbox: s.outbox, Epoch: s.epoch, Principal: s.name.principal, Name: s.name.name, Address: s.address,
		Disconnected: s.disconnected, Timeouts: s.timeouts, MaxMessageBytes: s.maxMessage, Acked: acked, Silence: s.silence,
	}
}

// dropReply closes the session because a reply could not be kept, and returns false. The cause replaces any earlier
// reason, since the client must learn that it has missed a reply.
func (s *ClientSession) dropReply(cause CloseCause) bool {
	s.replica.requestClose(s, CloseReason{Cause: cause})
	s.reason, s.droppedReply = CloseReason{Cause: cause}, true
	return false
}

// Close ends the session once the running hook returns. The client gets every reply offered until
// then, and then the code and the first 1,024 bytes of the text. A second Close does nothing.
func (s *ClientSession) Close(code uint32, text string) {
	s.replica.mustBeApplying("Close")
	text = strings.Clone(strings.ToValidUTF8(text[:min(len(text), batch.MaxCloseText)], ""))
	s.replica.requestClose(s, CloseReason{Cause: ClosedByService, Code: code, Text: text})
}

func (s *ClientSession) publish(seen wire.Seen) outbox.Mark {
	r := s.replica
	update := outbox.Update{
		Seen: seen, Applied: s.applied, Idle: s.idle, Keep: spareOutboxBytes / max(len(r.sessions.ordered), 1),
	}
	if s.phase == phaseClosed {
		update.Close = s.reason
	}
	s.idle, s.touched = false, false
	return s.outbox.Publish(update)
}
