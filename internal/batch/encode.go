package batch

import (
	"slices"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/lockstep-rsm/lockstep/internal/schema"
)

var identifier = []byte(schema.BatchIdentifier)

// Encoder builds entries, and reuses its memory. The zero value is ready.
type Encoder struct {
	b      flatbuffers.Builder
	tables []flatbuffers.UOffsetT
}

// Encode returns the entry for a batch, in the present format. It is valid until the next call.
func (e *Encoder) Encode(batch *Batch) []byte {
	b := &e.b
	b.Reset()
	runs := encodeAll(e, batch.Runs, encodeRun)
	connects := encodeAll(e, batch.Connects, encodeConnect)
	ends := encodeAll(e, batch.Ends, encodeEnd)
	silences := encodeAll(e, batch.Silences, encodeSilence)
	var leadership, action flatbuffers.UOffsetT
	if batch.Leadership != nil {
		leadership = encodeLeadership(b, batch.Leadership)
	}
	if batch.Action.Action != schema.ActionNone {
		change, sessions := encodeChange(b, batch.Action.Change), encodeClose(b, batch.Action.Close)
		schema.ClusterActionRequestStart(b)
		schema.ClusterActionRequestAddChange(b, change)
		schema.ClusterActionRequestAddClose(b, sessions)
		schema.ClusterActionRequestAddTaker(b, uint64(batch.Action.Taker))
		schema.ClusterActionRequestAddDisputedPosition(b, uint64(batch.Action.Dispute.Position))
		schema.ClusterActionRequestAddDisputedImage(b, batch.Action.Dispute.Image)
		schema.ClusterActionRequestAddAppVersion(b, batch.Action.AppVersion)
		schema.ClusterActionRequestAddAction(b, batch.Action.Action)
		action = schema.ClusterActionRequestEnd(b)
	}
	digests := encodeDigests(b, batch.Confirmed.Output.Values)
	schema.BatchStart(b)
	schema.BatchAddTerm(b, uint64(batch.Term))
	schema.BatchAddNumber(b, batch.Number)
	schema.BatchAddTime(b, batch.Time)
	schema.BatchAddLeadership(b, leadership)
	schema.BatchAddAction(b, action)
	schema.BatchAddConnects(b, connects)
	schema.BatchAddRuns(b, runs)
	schema.BatchAddEnds(b, ends)
	schema.BatchAddSilences(b, silences)
	schema.BatchAddConfirmedPosition(b, uint64(batch.Confirmed.Output.Last))
	schema.BatchAddConfirmedDigests(b, digests)
	schema.BatchAddImagePosition(b, uint64(batch.Confirmed.Image.Position))
	schema.BatchAddImageDigest(b, batch.Confirmed.Image.Digest)
	b.FinishWithFileIdentifier(schema.BatchEnd(b), identifier)
	return b.FinishedBytes()
}

// encodeAll returns 0, which leaves the field out, for no items.
func encodeAll[T any](e *Encoder, items []T, encode func(*flatbuffers.Builder, *T) flatbuffers.UOffsetT) flatbuffers.UOffsetT {
	if len(items) == 0 {
		return 0
	}
	e.tables = e.tables[:0]
	for i := range items {
		e.tables = append(e.tables, encode(&e.b, &items[i]))
	}
	return e.b.CreateVectorOfTables(e.tables)
}

func encodeDigests(b *flatbuffers.Builder, digests []uint64) flatbuffers.UOffsetT {
	if len(digests) == 0 {
		return 0
	}
	schema.BatchStartConfirmedDigestsVector(b, len(digests))
	for _, digest := range slices.Backward(digests) {
		b.PrependUint64(digest)
	}
	return b.EndVector(len(digests))
}

func encodeLeadership(b *flatbuffers.Builder, l *NewLeadershipTerm) flatbuffers.UOffsetT {
	schema.NewLeadershipTermStart(b)
	schema.NewLeadershipTermAddLeader(b, uint64(l.Leader))
	schema.NewLeadershipTermAddSeed(b, l.Seed)
	schema.NewLeadershipTermAddIncarnation(b, uint64(l.Incarnation))
	schema.NewLeadershipTermAddInherited(b, uint64(l.Inherited))
	schema.NewLeadershipTermAddMaxMessageBytes(b, uint64(l.Limits.MaxMessageBytes))
	schema.NewLeadershipTermAddMaxSessions(b, uint64(l.Limits.MaxSessions))
	schema.NewLeadershipTermAddMaxTimers(b, uint64(l.Limits.MaxTimers))
	schema.NewLeadershipTermAddOutboxSoftBytes(b, uint64(l.Limits.OutboxSoftBytes))
	schema.NewLeadershipTermAddOutboxHardBytes(b, uint64(l.Limits.OutboxHardBytes))
	schema.NewLeadershipTermAddOutboxTotalBytes(b, uint64(l.Limits.OutboxTotalBytes))
	schema.NewLeadershipTermAddMaxStreams(b, uint64(l.Limits.MaxStreams))
	schema.NewLeadershipTermAddAbandonsTerm(b, uint64(l.AbandonsTerm))
	schema.NewLeadershipTermAddAppVersion(b, l.AppVersion)
	return schema.NewLeadershipTermEnd(b)
}

func encodeConnect(b *flatbuffers.Builder, c *Connect) flatbuffers.UOffsetT {
	hash, principal, name := b.CreateByteVector(c.TokenHash[:]), b.CreateString(c.Principal), b.CreateString(c.Name)
	address := b.CreateString(c.Address)
	schema.SessionConnectStart(b)
	schema.SessionConnectAddRequest(b, c.Request)
	schema.SessionConnectAddSession(b, uint64(c.Session))
	schema.SessionConnectAddConnection(b, c.Connection)
	schema.SessionConnectAddReceived(b, c.Received)
	schema.SessionConnectAddFirstReply(b, c.FirstReply)
	schema.SessionConnectAddIncarnation(b, uint64(c.Incarnation))
	schema.SessionConnectAddDisconnectTimeoutMs(b, uint32(c.Timeouts.Disconnect.Milliseconds()))
	schema.SessionConnectAddTimeoutMs(b, uint32(c.Timeouts.Expiry.Milliseconds()))
	schema.SessionConnectAddTokenHash(b, hash)
	schema.SessionConnectAddPrincipal(b, principal)
	schema.SessionConnectAddName(b, name)
	schema.SessionConnectAddAddress(b, address)
	schema.SessionConnectAddAdmin(b, c.Admin)
	return schema.SessionConnectEnd(b)
}

func encodeRun(b *flatbuffers.Builder, r *Run) flatbuffers.UOffsetT {
	messages := b.CreateByteVector(r.Messages.Bytes)
	schema.SessionRunStart(b)
	schema.SessionRunAddSession(b, uint64(r.Session))
	schema.SessionRunAddEpoch(b, r.Epoch)
	schema.SessionRunAddReceived(b, r.Received)
	schema.SessionRunAddFirst(b, r.Messages.First)
	schema.SessionRunAddCount(b, r.Messages.Count)
	schema.SessionRunAddMessages(b, messages)
	return schema.SessionRunEnd(b)
}

func encodeSilence(b *flatbuffers.Builder, s *SessionSilence) flatbuffers.UOffsetT {
	schema.SessionSilenceStart(b)
	schema.SessionSilenceAddSession(b, uint64(s.Session))
	schema.SessionSilenceAddEpoch(b, s.Epoch)
	schema.SessionSilenceAddSilent(b, int64(s.Silent))
	schema.SessionSilenceAddUnacking(b, int64(s.Unacking))
	return schema.SessionSilenceEnd(b)
}

func encodeEnd(b *flatbuffers.Builder, e *End) flatbuffers.UOffsetT {
	schema.SessionEndStart(b)
	schema.SessionEndAddSession(b, uint64(e.Session))
	schema.SessionEndAddEpoch(b, e.Epoch)
	schema.SessionEndAddEnding(b, e.Ending)
	return schema.SessionEndEnd(b)
}
