// Package wire encodes, verifies and decodes the frames between a client and a node.
package wire

import (
	"encoding/binary"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// Magic and then Version, one byte, open every connection.
const (
	Magic   = "LOCKSTP"
	Version = 1
)

const (
	// MaxMessageBytes is the highest that a cluster's limit on a message or reply can be set.
	MaxMessageBytes = batch.MaxMessageBytes
	// ControlBytes bounds a client's frame that has no run, and what any frame adds to its run.
	ControlBytes = 4 << 10
	// TokenBytes is the size of a session's secret.
	TokenBytes = 32
	// CauseBytes is the size of the message number that starts every reply.
	CauseBytes = 8
	// MissedKeepalives is how many silent intervals make a client give up a connection.
	MissedKeepalives = 4
	// MaxKeepalive is the longest interval that a node asks for.
	MaxKeepalive = 500 * time.Millisecond
)

// FrameBytes bounds a frame under a given limit on messages.
func FrameBytes(maxMessageBytes int) int { return maxMessageBytes + safeRunBytes + ControlBytes }

// SplitReply returns the number of the message that caused a reply, 0 if none did, and its payload.
func SplitReply(item []byte) (cause uint64, payload []byte) {
	return binary.LittleEndian.Uint64(item), item[CauseBytes:]
}

// Connect resumes a session or, if Session is 0, opens one or takes over the one that has its Name.
type Connect struct {
	// Cluster is checked as far as it is given.
	Cluster    ids.Cluster
	Session    lockstep.SessionID
	Token      [TokenBytes]byte
	Connection uint64
	Received   uint64
	Name       string
	// FirstReply is the first that the connection is to carry, or 0 for the oldest that is kept.
	FirstReply uint64
	Timeouts   batch.Timeouts
	// Seen names the entry behind the latest output that this client has received, or is zero.
	Seen Seen
}

// Seen names an entry of one history, and the digest of all output up to it.
type Seen struct {
	Term     lockstep.Term
	Position lockstep.Position
	Digest   uint64
}

// The bounds of the timeouts that a session may ask for.
const (
	MinTimeout = 100 * time.Millisecond
	MaxTimeout = 7 * 24 * time.Hour
)

// Connected answers Connect once it has been applied.
type Connected struct {
	Cluster         ids.Cluster
	Session         lockstep.SessionID
	Applied         uint64
	MaxMessageBytes int
	// The node speaks at least every two Keepalives, and the client must every two Heartbeats.
	Keepalive, Heartbeat time.Duration
	AckBytes             int
	Addresses            []string
	// FirstReply is the first that the connection will carry.
	FirstReply uint64
}

// Refused ends a connection, and says why.
type Refused struct {
	Code schema.Refusal
	Text string
}

// Ingress carries messages to the leader. Without any, it is an ack, a grant of credit or a keepalive.
type Ingress struct {
	Messages run.Run
	Received uint64
	// Credit is the total of reply bytes on this connection below which the leader may start a run.
	Credit uint64
}

// Egress carries replies to the client. Without any, it is an ack, a grant of credit or a keepalive.
type Egress struct {
	Replies run.Run
	// Applied is the last message applied; every reply to it is numbered LastReply or lower.
	Applied   uint64
	LastReply uint64
	// Credit is the total of message bytes on this connection below which the client may start a run.
	Credit uint64
	// MaxMessageBytes and AckBytes, unless 0, replace those of Connected.
	MaxMessageBytes, AckBytes int
	// Seen, unless its Term is 0, is for the next Connect.
	Seen Seen
}

// Closed says that the session has ended. Replies up to LastReply may still follow.
type Closed struct {
	Reason    lockstep.CloseReason
	Applied   uint64
	LastReply uint64
}
