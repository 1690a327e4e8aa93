package wire

import (
	"errors"
	"fmt"
	"time"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/flat"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// ErrMalformed marks bytes that break the protocol, as opposed to a connection that broke.
var ErrMalformed = errors.New("malformed frame")

func frameOf(body ...flat.Field) flat.Layout { return flat.Layout{flat.U8, flat.Table(body)} }

var layouts = [...]flat.Layout{
	schema.BodyNONE:      frameOf(),
	schema.BodyConnect:   frameOf(flat.Bytes, flat.U64, flat.U64, flat.Bytes, flat.U64, flat.U64, flat.Bytes, flat.U64, flat.U32, flat.U32, flat.U64, flat.U64, flat.U64),
	schema.BodyConnected: frameOf(flat.Bytes, flat.U64, flat.U64, flat.U64, flat.U32, flat.U32, flat.U32, flat.Strings, flat.U32, flat.U64),
	schema.BodyRedirect:  frameOf(flat.Bytes),
	schema.BodyRefused:   frameOf(flat.U8, flat.Bytes),
	schema.BodyIngress:   frameOf(flat.U64, flat.U32, flat.Bytes, flat.U64, flat.U64),
	schema.BodyEgress:    frameOf(flat.U64, flat.U32, flat.Bytes, flat.U64, flat.U64, flat.U64, flat.U32, flat.U32, flat.U64, flat.U64, flat.U64),
	schema.BodyClose:     frameOf(),
	schema.BodyClosed:    frameOf(flat.U8, flat.U32, flat.Bytes, flat.U64, flat.U64),
	schema.BodyRelease:   frameOf(),
	schema.BodyAdmin:     frameOf(flat.Bytes),

	schema.BodyCredentials: frameOf(flat.Bytes),
	schema.BodyBackupPart:  frameOf(flat.Bytes),
	schema.BodyWait:        frameOf(),

	schema.BodyRead:      frameOf(flat.Bytes),
	schema.BodyReading:   frameOf(flat.Bytes, flat.U64, flat.Strings),
	schema.BodySubscribe: frameOf(flat.Bytes, flat.U64, flat.U64, flat.U64),
	schema.BodyEvents:    frameOf(flat.Bytes),
	schema.BodyLocate:    frameOf(flat.Bytes, flat.U64),
	schema.BodyPlace:     frameOf(flat.U8, flat.U64),
	schema.BodyQuery:     frameOf(flat.Bytes, flat.U8),
	schema.BodyAnswer:    frameOf(flat.Bytes, flat.Bytes, flat.U64, flat.U64, flat.Tables(flat.Layout{flat.Bytes, flat.U64})),

	schema.BodyWatch:   frameOf(flat.Bytes, flat.Bytes, flat.Bytes),
	schema.BodyWant:    frameOf(flat.U64, flat.Strings, flat.U64),
	schema.BodyPush:    frameOf(flat.U64, flat.U64, flat.U64, flat.Tables(pushedValue), flat.Strings, flat.U8),
	schema.BodyVerdict: frameOf(flat.U64, flat.U64, flat.U8, flat.Bytes),
}

// Frame is a verified frame. Call only the method that its Kind names; byte slices in the result
// point into the frame's buffer.
type Frame struct {
	Kind schema.Body
	body flatbuffers.Table
}

// Decode verifies a frame that has lost its size prefix.
func Decode(buf []byte) (Frame, error) {
	verifier := flat.Verifier{Buffer: buf}
	if err := verifier.Root(layouts[schema.BodyNONE]); err != nil {
		return Frame{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	var root schema.Frame
	root.Init(buf, flatbuffers.GetUOffsetT(buf))
	f := Frame{Kind: root.BodyType()}
	if f.Kind == schema.BodyNONE || int(f.Kind) >= len(layouts) || !root.Body(&f.body) {
		return Frame{}, fmt.Errorf("%w: no body of a known kind (%d)", ErrMalformed, uint8(f.Kind))
	}
	if err := verifier.Root(layouts[f.Kind]); err != nil {
		return Frame{}, fmt.Errorf("%w: %v: %w", ErrMalformed, f.Kind, err)
	}
	return f, nil
}

// Unexpected is the error for a frame that has no place where it came.
func (f Frame) Unexpected() error {
	return fmt.Errorf("%w: %v is not expected here", ErrMalformed, f.Kind)
}

// Connect decodes the frame.
func (f Frame) Connect() (Connect, error) {
	var t schema.Connect
	t.Init(f.body.Bytes, f.body.Pos)
	if t.TokenLength() != TokenBytes {
		return Connect{}, fmt.Errorf("%w: the token has %d bytes, not %d", ErrMalformed, t.TokenLength(), TokenBytes)
	}
	c := Connect{
		Cluster:    ids.Cluster{Name: string(t.Cluster()), Incarnation: lockstep.Incarnation(t.Incarnation())},
		Session:    lockstep.SessionID(t.Session()),
		Token:      [TokenBytes]byte(t.TokenBytes()),
		Connection: t.Connection(),
		Received:   t.Received(),
		Name:       string(t.Name()),
		FirstReply: t.FirstReply(),
		Timeouts: batch.Timeouts{
			Disconnect: time.Duration(t.DisconnectTimeoutMs()) * time.Millisecond,
			Expiry:     time.Duration(t.TimeoutMs()) * time.Millisecond,
		},
		Seen: Seen{Term: lockstep.Term(t.SeenTerm()), Position: lockstep.Position(t.SeenPosition()), Digest: t.SeenDigest()},
	}
	if err := errors.Join(CheckSessionName(c.Name), CheckTimeout(c.Timeouts.Disconnect), CheckTimeout(c.Timeouts.Expiry)); err != nil {
		return Connect{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return c, nil
}

// CheckSessionName refuses what cannot name a session. It allows the empty name.
func CheckSessionName(name string) error {
	if !batch.IsPlainName(name, batch.MaxNameBytes) {
		return fmt.Errorf("a session's name is UTF-8 without control characters, of %d bytes at most", batch.MaxNameBytes)
	}
	return nil
}

// CheckTimeout allows 0, for the default.
func CheckTimeout(d time.Duration) error {
	if d != 0 && (d < MinTimeout || d > MaxTimeout) {
		return fmt.Errorf("a session's timeout is from %v to %v, not %v", MinTimeout, MaxTimeout, d)
	}
	return nil
}

// maxAddresses keeps a small frame of shared strings from decoding into a huge list.
const maxAddresses = 64

// Connected decodes the frame.
func (f Frame) Connected() (Connected, error) {
	var t schema.Connected
	t.Init(f.body.Bytes, f.body.Pos)
	if t.Session() == 0 || t.KeepaliveMs() == 0 || t.HeartbeatMs() == 0 || t.FirstReply() == 0 {
		return Connected{}, fmt.Errorf("%w: Connected lacks a session, an interval or a first reply", ErrMalformed)
	}
	c := Connected{
		Cluster:         ids.Cluster{Name: string(t.Cluster()), Incarnation: lockstep.Incarnation(t.Incarnation())},
		Session:         lockstep.SessionID(t.Session()),
		Applied:         t.Applied(),
		MaxMessageBytes: int(t.MaxMessageBytes()),
		Keepalive:       time.Duration(t.KeepaliveMs()) * time.Millisecond,
		AckBytes:        int(t.AckBytes()),
		Heartbeat:       time.Duration(t.HeartbeatMs()) * time.Millisecond,
		FirstReply:      t.FirstReply(),
	}
	for i := range min(t.AddressesLength(), maxAddresses) {
		c.Addresses = append(c.Addresses, string(t.Addresses(i)))
	}
	return c, nil
}

// Redirect decodes the frame.
func (f Frame) Redirect() (leaderAddress string) {
	var t schema.Redirect
	t.Init(f.body.Bytes, f.body.Pos)
	return string(t.LeaderAddress())
}

// Refused decodes the frame.
func (f Frame) Refused() Refused {
	var t schema.Refused
	t.Init(f.body.Bytes, f.body.Pos)
	return Refused{Code: t.Code(), Text: string(t.Text())}
}

// Ingress decodes the frame and checks its run.
func (f Frame) Ingress(maxMessageBytes int) (Ingress, error) {
	var t schema.Ingress
	t.Init(f.body.Bytes, f.body.Pos)
	messages := run.Run{First: t.First(), Count: t.Count(), Bytes: t.MessagesBytes()}
	if err := messages.Check(0, maxMessageBytes); err != nil {
		return Ingress{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return Ingress{Messages: messages, Received: t.Received(), Credit: t.Credit()}, nil
}

// Egress decodes the frame and checks its run.
func (f Frame) Egress() (Egress, error) {
	var t schema.Egress
	t.Init(f.body.Bytes, f.body.Pos)
	replies := run.Run{First: t.First(), Count: t.Count(), Bytes: t.RepliesBytes()}
	if err := replies.Check(CauseBytes, CauseBytes+MaxMessageBytes); err != nil {
		return Egress{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return Egress{
		Replies: replies, Applied: t.Applied(), LastReply: t.LastReply(), Credit: t.Credit(),
		MaxMessageBytes: int(t.MaxMessageBytes()), AckBytes: int(t.AckBytes()),
		Seen: Seen{Term: lockstep.Term(t.SeenTerm()), Position: lockstep.Position(t.SeenPosition()), Digest: t.SeenDigest()},
	}, nil
}

// Closed decodes the frame.
func (f Frame) Closed() Closed {
	var t schema.Closed
	t.Init(f.body.Bytes, f.body.Pos)
	return Closed{
		Reason:    lockstep.CloseReason{Cause: lockstep.CloseCause(t.Cause()), Code: t.Code(), Text: string(t.Text())},
		Applied:   t.Applied(),
		LastReply: t.LastReply(),
	}
}

// Admin returns the frame's JSON.
func (f Frame) Admin() []byte {
	var t schema.Admin
	t.Init(f.body.Bytes, f.body.Pos)
	return t.JsonBytes()
}
