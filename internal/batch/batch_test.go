package batch

import (
	"slices"
	"testing"
	"time"

	flatbuffers "github.com/google/flatbuffers/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/flat"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// full sets every field, so that a layout which has drifted from the schema shows.
func full() Batch {
	return Batch{
		Term: 1, Time: -3,
		Confirmed: confirm.Record{Output: confirm.Digests{Last: 60, Values: []uint64{61, 62}}, Image: confirm.Image{Position: 63, Digest: 64}},
		Leadership: &NewLeadershipTerm{Leader: 4, Seed: 5, Incarnation: 41, Inherited: 42, AbandonsTerm: 43, Limits: lockstep.Limits{
			MaxMessageBytes: 6, MaxSessions: 7, MaxTimers: 8, OutboxSoftBytes: 9, OutboxHardBytes: 10, OutboxTotalBytes: 31, MaxStreams: 32,
		}},
		Action: ClusterActionRequest{Action: schema.ActionConfigure, Taker: 11, Dispute: Check{Position: 34, Image: true}, Change: &ConfigChange{
			ID: [16]byte{50}, Since: 51, Name: "a", Text: "t", DependsOn: []string{"b", "c"}, Compare: true, IfVersion: 52, Principal: "q",
		}},
		Connects: []Connect{{Request: 12, Session: 13, TokenHash: TokenHash{14}, Connection: 15, Received: 16,
			Principal: "p", Name: "n", Admin: true, Address: "a:1", FirstReply: 30, Timeouts: Timeouts{Disconnect: time.Second, Expiry: time.Hour}}},
		Runs: []Run{
			{Session: 17, Epoch: 18, Received: 19, Messages: run.Run{First: 20, Count: 1, Bytes: []byte{1, 0, 0, 0, 'x'}}},
			{Session: 21, Messages: run.Run{Bytes: []byte{}}},
		},
		Silences: []SessionSilence{{Session: 70, Epoch: 71, Silence: Silence{Silent: 72, Unacking: 73}}},
		Ends:     []End{{Session: 22, Ending: schema.EndingExpired, Epoch: 33}},
	}
}

func TestABatchRoundTripsIntoOneThatWasUsedBefore(t *testing.T) {
	var got Batch
	require.NoError(t, got.Decode(new(Encoder).Encode(new(full()))))
	assert.Equal(t, full(), got)

	tick := new(Encoder).Encode(&Batch{Term: 2, Number: 3, Time: 4})
	require.NoError(t, got.Decode(tick))
	assert.Equal(t, Batch{Term: 2, Number: 3, Time: 4, Silences: []SessionSilence{}, Connects: []Connect{}, Runs: []Run{}, Ends: []End{},
		Confirmed: confirm.Record{Output: confirm.Digests{Values: []uint64{}}}}, got)

	term, number, ok := Peek(tick)
	assert.Equal(t, []uint64{2, 3}, []uint64{uint64(term), number})
	assert.True(t, ok)
}

func TestARequestToCloseSessionsRoundTripsAndMustNameSome(t *testing.T) {
	closing := func(c *SessionClose) *Batch {
		return &Batch{Number: 1, Action: ClusterActionRequest{Action: schema.ActionCloseSessions, Close: c}}
	}
	var got Batch
	for _, request := range []lockstep.CloseRequest{{ID: 7}, {Name: "n", Principal: "p", Reason: "r", Discard: true}} {
		want := closing(&SessionClose{CloseRequest: request, By: "b"})
		require.NoError(t, got.Decode(new(Encoder).Encode(want)))
		assert.Equal(t, want.Action, got.Action)
	}
	assert.Error(t, got.Decode(new(Encoder).Encode(closing(nil))))
	for _, request := range []lockstep.CloseRequest{{}, {Reason: "all"}, {ID: 7, Name: "n"}, {ID: 7, Reason: "two\nlines"}} {
		assert.Error(t, got.Decode(new(Encoder).Encode(closing(&SessionClose{CloseRequest: request}))), "%+v", request)
	}
}

func TestABatchOfVersion1IsStillRead(t *testing.T) {
	b := flatbuffers.NewBuilder(0)
	schema.BatchStart(b)
	schema.BatchAddNumber(b, 1)
	schema.BatchAddCheckpoint(b, true)
	b.FinishWithFileIdentifier(schema.BatchEnd(b), []byte("LSB1"))
	var got Batch
	require.NoError(t, got.Decode(b.FinishedBytes()))
	assert.Equal(t, Batch{Number: 1, Version1: true, Checkpoint: true}, got)
}

func TestARecordFromBeforeTheFirstEntryIsRefused(t *testing.T) {
	record := confirm.Record{Output: confirm.Digests{Last: 1, Values: []uint64{7, 8}}}
	assert.ErrorContains(t, new(Batch).Decode(new(Encoder).Encode(&Batch{Number: 1, Confirmed: record})), "2 digests up to position 1")
}

func TestWhatANewerBuildMightWriteIsRefused(t *testing.T) {
	b := flatbuffers.NewBuilder(0)
	b.StartObject(len(layout) + 1)
	schema.BatchAddNumber(b, 1)
	b.PrependUint64Slot(len(layout), 1, 0)
	b.FinishWithFileIdentifier(b.EndObject(), identifier)
	assert.ErrorIs(t, new(Batch).Decode(b.FinishedBytes()), flat.ErrUnknownField)

	assert.ErrorContains(t, new(Batch).Decode(new(Encoder).Encode(&Batch{Number: 1, Action: ClusterActionRequest{Action: 99}})), "unknown action")
	assert.ErrorContains(t, new(Batch).Decode(new(Encoder).Encode(&Batch{Number: 1, Ends: []End{{Ending: 99}}})), "unknown session ending")
	assert.ErrorContains(t, new(Batch).Decode(new(Encoder).Encode(&Batch{})), "must be batch 0")
}

// checkDecode requires that whatever decodes can be encoded and decoded to the same.
func checkDecode(t *testing.T, entry []byte) {
	var first, second Batch
	if first.Decode(slices.Clip(entry)) == nil {
		encoded := new(Encoder).Encode(&first)
		require.NoError(t, second.Decode(encoded))
		require.Equal(t, encoded, new(Encoder).Encode(&second))
	}
}

func TestNoChangedByteOrCutMakesTheDecoderPanic(t *testing.T) {
	entry := new(Encoder).Encode(new(full()))
	for i := range entry {
		checkDecode(t, entry[:i])
		changed := slices.Clone(entry)
		for _, value := range []byte{0, 1, 2, 4, 0x7F, 0x80, 0xFF, entry[i] + 1, entry[i] - 1, entry[i] + 4} {
			changed[i] = value
			checkDecode(t, changed)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(new(Encoder).Encode(new(full())))
	f.Fuzz(checkDecode)
}
