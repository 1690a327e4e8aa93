package wire

import (
	"encoding/binary"
	"sync"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// Encoder builds frames. Each result is valid until the next call. The zero value is ready.
type Encoder struct {
	b     flatbuffers.Builder
	parts [2][]byte
}

var encoders = sync.Pool{New: func() any { return new(Encoder) }}

// BorrowEncoder returns one that connections share, so that thousands of them need only as many
// buffers as are being written at once.
func BorrowEncoder() *Encoder { return encoders.Get().(*Encoder) }

// Return ends the loan, and with it the life of the last result.
func (e *Encoder) Return() {
	e.parts = [2][]byte{}
	encoders.Put(e)
}

func (e *Encoder) start() *flatbuffers.Builder {
	e.b.Reset()
	return &e.b
}

func (e *Encoder) finish(kind schema.Body, body flatbuffers.UOffsetT) []byte {
	schema.FrameStart(&e.b)
	schema.FrameAddBody(&e.b, body)
	schema.FrameAddBodyType(&e.b, kind)
	e.b.FinishSizePrefixed(schema.FrameEnd(&e.b))
	return e.b.FinishedBytes()
}

func (e *Encoder) strings(texts []string) flatbuffers.UOffsetT {
	each := make([]flatbuffers.UOffsetT, len(texts))
	for i, text := range texts {
		each[i] = e.b.CreateString(text)
	}
	return e.b.CreateVectorOfTables(each)
}

// Connect encodes f.
func (e *Encoder) Connect(f Connect) []byte {
	b := e.start()
	cluster, token, name := b.CreateString(f.Cluster.Name), b.CreateByteVector(f.Token[:]), b.CreateString(f.Name)
	schema.ConnectStart(b)
	schema.ConnectAddIncarnation(b, uint64(f.Cluster.Incarnation))
	schema.ConnectAddSession(b, uint64(f.Session))
	schema.ConnectAddConnection(b, f.Connection)
	schema.ConnectAddReceived(b, f.Received)
	schema.ConnectAddFirstReply(b, f.FirstReply)
	schema.ConnectAddSeenTerm(b, uint64(f.Seen.Term))
	schema.ConnectAddSeenPosition(b, uint64(f.Seen.Position))
	schema.ConnectAddSeenDigest(b, f.Seen.Digest)
	schema.ConnectAddDisconnectTimeoutMs(b, uint32(f.Timeouts.Disconnect.Milliseconds()))
	schema.ConnectAddTimeoutMs(b, uint32(f.Timeouts.Expiry.Milliseconds()))
	schema.ConnectAddName(b, name)
	schema.ConnectAddCluster(b, cluster)
	schema.ConnectAddToken(b, token)
	return e.finish(schema.BodyConnect, schema.ConnectEnd(b))
}

// Connected encodes f.
func (e *Encoder) Connected(f Connected) []byte {
	b := e.start()
	addresses, cluster := e.strings(f.Addresses), b.CreateString(f.Cluster.Name)
	schema.ConnectedStart(b)
	schema.ConnectedAddIncarnation(b, uint64(f.Cluster.Incarnation))
	schema.ConnectedAddSession(b, uint64(f.Session))
	schema.ConnectedAddApplied(b, f.Applied)
	schema.ConnectedAddFirstReply(b, f.FirstReply)
	schema.ConnectedAddHeartbeatMs(b, uint32(f.Heartbeat.Milliseconds()))
	schema.ConnectedAddMaxMessageBytes(b, uint32(f.MaxMessageBytes))
	schema.ConnectedAddKeepaliveMs(b, uint32(f.Keepalive.Milliseconds()))
	schema.ConnectedAddAckBytes(b, uint32(f.AckBytes))
	schema.ConnectedAddCluster(b, cluster)
	schema.ConnectedAddAddresses(b, addresses)
	return e.finish(schema.BodyConnected, schema.ConnectedEnd(b))
}

// Redirect names the leader's address, or none if no leader is known.
func (e *Encoder) Redirect(leaderAddress string) []byte {
	b := e.start()
	address := b.CreateString(leaderAddress)
	schema.RedirectStart(b)
	schema.RedirectAddLeaderAddress(b, address)
	return e.finish(schema.BodyRedirect, schema.RedirectEnd(b))
}

// Refused encodes f.
func (e *Encoder) Refused(f Refused) []byte {
	b := e.start()
	text := b.CreateString(f.Text)
	schema.RefusedStart(b)
	schema.RefusedAddText(b, text)
	schema.RefusedAddCode(b, f.Code)
	return e.finish(schema.BodyRefused, schema.RefusedEnd(b))
}

// Ingress encodes f.
func (e *Encoder) Ingress(f Ingress) []byte {
	b := e.start()
	messages := b.CreateByteVector(f.Messages.Bytes)
	schema.IngressStart(b)
	schema.IngressAddFirst(b, f.Messages.First)
	schema.IngressAddReceived(b, f.Received)
	schema.IngressAddCredit(b, f.Credit)
	schema.IngressAddCount(b, f.Messages.Count)
	schema.IngressAddMessages(b, messages)
	return e.finish(schema.BodyIngress, schema.IngressEnd(b))
}

// EgressParts encodes f without copying its replies, which are the second part.
func (e *Encoder) EgressParts(f Egress) [][]byte {
	replies := f.Replies.Bytes
	f.Replies.Bytes = nil
	// The empty run was made first, and so is the end of the frame. The replies take its place.
	head := e.Egress(f)
	binary.LittleEndian.PutUint32(head, uint32(len(head)-sizePrefix+len(replies)))
	binary.LittleEndian.PutUint32(head[len(head)-flatbuffers.SizeUOffsetT:], uint32(len(replies)))
	e.parts = [2][]byte{head, replies}
	return e.parts[:]
}

// Egress encodes f.
func (e *Encoder) Egress(f Egress) []byte {
	b := e.start()
	replies := b.CreateByteVector(f.Replies.Bytes)
	schema.EgressStart(b)
	schema.EgressAddFirst(b, f.Replies.First)
	schema.EgressAddApplied(b, f.Applied)
	schema.EgressAddLastReply(b, f.LastReply)
	schema.EgressAddCredit(b, f.Credit)
	schema.EgressAddSeenTerm(b, uint64(f.Seen.Term))
	schema.EgressAddSeenPosition(b, uint64(f.Seen.Position))
	schema.EgressAddSeenDigest(b, f.Seen.Digest)
	schema.EgressAddCount(b, f.Replies.Count)
	schema.EgressAddReplies(b, replies)
	schema.EgressAddMaxMessageBytes(b, uint32(f.MaxMessageBytes))
	schema.EgressAddAckBytes(b, uint32(f.AckBytes))
	return e.finish(schema.BodyEgress, schema.EgressEnd(b))
}

// Close asks for the session to end.
func (e *Encoder) Close() []byte {
	b := e.start()
	schema.CloseStart(b)
	return e.finish(schema.BodyClose, schema.CloseEnd(b))
}

// Closed encodes f.
func (e *Encoder) Closed(f Closed) []byte {
	b := e.start()
	text := b.CreateString(f.Reason.Text)
	schema.ClosedStart(b)
	schema.ClosedAddApplied(b, f.Applied)
	schema.ClosedAddLastReply(b, f.LastReply)
	schema.ClosedAddCode(b, f.Reason.Code)
	schema.ClosedAddText(b, text)
	schema.ClosedAddCause(b, schema.CloseCause(f.Reason.Cause))
	return e.finish(schema.BodyClosed, schema.ClosedEnd(b))
}

// Release acks Closed and every reply, so that the cluster may forget the session.
func (e *Encoder) Release() []byte {
	b := e.start()
	schema.ReleaseStart(b)
	return e.finish(schema.BodyRelease, schema.ReleaseEnd(b))
}

// Admin carries an AdminRequest or an AdminResponse as JSON.
func (e *Encoder) Admin(json []byte) []byte {
	b := e.start()
	body := b.CreateByteVector(json)
	schema.AdminStart(b)
	schema.AdminAddJson(b, body)
	return e.finish(schema.BodyAdmin, schema.AdminEnd(b))
}
