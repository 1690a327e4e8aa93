package wire

import (
	"bytes"
	"io"
	"math"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/watch"
)

func runOf(sizes ...int) run.Run {
	q := run.NewQueue(4)
	for _, size := range sizes {
		copy(q.Append(size), bytes.Repeat([]byte{byte(size)}, size))
	}
	return q.Take(math.MaxInt)
}

type token string

// These stand for the frames whose decoders return no struct.
type (
	readOf string
	locate struct {
		stream string
		time   int64
	}
	query struct {
		request string
		stale   bool
	}
	// events holds each event of its chunks too, as a subscriber would see it.
	events struct {
		chunks   string
		payloads []string
	}
)

func decodeEvents(f Frame) (events, error) {
	chunks, _, err := f.Events(0)
	all := events{chunks: string(chunks)}
	for len(chunks) > 0 {
		var chunk []byte
		chunk, chunks = stream.Split(chunks)
		for c := stream.Peek(chunk); c.Events.Count > 0; {
			all.payloads = append(all.payloads, string(c.Next(1).Payload))
		}
	}
	return all, err
}

type sample struct {
	frame []byte
	value any
}

// samples sets every field, so that a layout which has drifted from the schema shows.
func samples() []sample {
	cluster := ids.Cluster{Name: "c", Incarnation: 9}
	connect := Connect{Cluster: cluster, Session: 1, Token: [TokenBytes]byte{1, 2}, Connection: 3, Received: 4,
		Name: "n", FirstReply: 5, Timeouts: batch.Timeouts{Disconnect: time.Second, Expiry: time.Hour}, Seen: Seen{6, 7, 8}}
	connected := Connected{Cluster: cluster, Session: 1, Applied: 2, MaxMessageBytes: 3, Keepalive: time.Second, AckBytes: 5, Addresses: []string{"a:1", "b:2"},
		Heartbeat: time.Millisecond, FirstReply: 6}
	refused := Refused{Code: schema.RefusalMalformed, Text: "no"}
	ingress := Ingress{Messages: runOf(0, 3), Received: 1, Credit: 2}
	egress := Egress{Replies: runOf(8, 11), Applied: 1, LastReply: 2, Credit: 3, Seen: Seen{4, 5, 6}}
	closed := Closed{Reason: lockstep.CloseReason{Cause: lockstep.ClosedByService, Code: 1, Text: "bye"}, Applied: 2, LastReply: 3}
	reading := Reading{Cluster: cluster, Addresses: []string{"a:1", "b:2"}}
	place := Place{Outcome: schema.OutcomeBehind, After: 1}
	answer := Answer{Error: "no", Payload: []byte("p"), Position: 1, Time: 2, Cursors: map[string]uint64{"a": 3, "b": 4}}
	var builder stream.Builder
	builder.Add(1, lockstep.CallPosition{Entry: 2, Index: 3}, 4, []byte("one"))
	builder.Add(2, lockstep.CallPosition{Entry: 2, Index: 3}, 4, nil)
	chunk := builder.Finish(nil, "s")[0].Chunk
	opening := Watch{Cluster: "c", Topic: lockstep.ConfigTopic, Label: "l"}
	want := watch.Want{Request: 1, Names: []string{"a", "b*"}, After: 2}
	push := watch.Push{Request: 1, Version: 2, Nonce: 3, Absent: []string{"c"}, More: true,
		Values: []*lockstep.Value{{Name: "a", Version: 4, Text: "d", DependsOn: []string{"b"}, Position: 5, Time: time.Unix(6, 7).UTC(), By: "e"}}}
	verdict := watch.Verdict{Nonce: 1, Accepted: 2, Rejected: true, Reason: "no"}
	return []sample{
		{new(Encoder).Connect(connect), connect},
		{new(Encoder).Connected(connected), connected},
		{new(Encoder).Redirect("a:1"), "a:1"},
		{new(Encoder).Refused(refused), refused},
		{new(Encoder).Ingress(ingress), ingress},
		{new(Encoder).Egress(egress), egress},
		{new(Encoder).Close(), schema.BodyClose},
		{new(Encoder).Closed(closed), closed},
		{new(Encoder).Release(), schema.BodyRelease},
		{new(Encoder).Admin([]byte("{}")), []byte("{}")},
		{new(Encoder).Credentials("token"), token("token")},
		{new(Encoder).Wait(), schema.BodyWait},
		{new(Encoder).Read("c"), readOf("c")},
		{new(Encoder).Reading(reading), reading},
		{new(Encoder).Subscribe(Subscribe{"s", 1, 2, 3}), Subscribe{"s", 1, 2, 3}},
		{new(Encoder).Events(chunk), events{string(chunk), []string{"one", ""}}},
		{new(Encoder).Locate("s", -1), locate{"s", -1}},
		{new(Encoder).Place(place), place},
		{new(Encoder).Query([]byte("q"), true), query{"q", true}},
		{new(Encoder).Answer(answer), answer},
		{new(Encoder).Watch(opening), opening},
		{new(Encoder).Want(want), want},
		{new(Encoder).Push(push), push},
		{new(Encoder).Verdict(verdict), verdict},
		{new(Encoder).BackupPart([]byte("part")), []byte("part")},
	}
}

func decodeAll(buf []byte) (any, error) {
	f, err := Decode(buf)
	switch f.Kind {
	case schema.BodyConnect:
		return f.Connect()
	case schema.BodyConnected:
		return f.Connected()
	case schema.BodyRedirect:
		return f.Redirect(), nil
	case schema.BodyRefused:
		return f.Refused(), nil
	case schema.BodyIngress:
		return f.Ingress(100)
	case schema.BodyEgress:
		return f.Egress()
	case schema.BodyClosed:
		return f.Closed(), nil
	case schema.BodyAdmin:
		return f.Admin(), nil
	case schema.BodyCredentials:
		return token(f.Credentials()), nil
	case schema.BodyRead:
		return readOf(f.Read()), nil
	case schema.BodyReading:
		return f.Reading(), nil
	case schema.BodySubscribe:
		return f.Subscribe()
	case schema.BodyEvents:
		return decodeEvents(f)
	case schema.BodyLocate:
		name, at, err := f.Locate()
		return locate{name, at}, err
	case schema.BodyPlace:
		return f.Place(), nil
	case schema.BodyQuery:
		request, stale := f.Query()
		return query{string(request), stale}, nil
	case schema.BodyAnswer:
		return f.Answer(), nil
	case schema.BodyWatch:
		return f.Watch()
	case schema.BodyWant:
		return f.Want()
	case schema.BodyPush:
		return f.Push()
	case schema.BodyVerdict:
		return f.Verdict()
	case schema.BodyBackupPart:
		return f.BackupPart(), nil
	}
	return f.Kind, err
}

func TestEveryFrameRoundTrips(t *testing.T) {
	require.Len(t, samples(), len(schema.EnumNamesBody)-1)
	for _, s := range samples() {
		value, err := decodeAll(s.frame[sizePrefix:])
		require.NoError(t, err)
		assert.Equal(t, s.value, value)
	}
}

func checkDecode(t *testing.T, buf []byte) {
	if _, err := decodeAll(slices.Clip(buf)); err != nil {
		require.ErrorIs(t, err, ErrMalformed)
	}
}

func TestNoChangedByteOrCutMakesADecoderPanic(t *testing.T) {
	for _, s := range samples() {
		body := s.frame[sizePrefix:]
		for i := range body {
			checkDecode(t, body[:i])
			changed := slices.Clone(body)
			for value := range 256 {
				changed[i] = byte(value)
				checkDecode(t, changed)
			}
		}
	}
}

func TestTheReaderCutsAStreamHoweverItArrives(t *testing.T) {
	sizes := []int{1, 5000, 0, 300000, 7, 7, 1020, 90}
	var stream []byte
	for _, size := range sizes {
		stream = append(stream, new(Encoder).Ingress(Ingress{Messages: runOf(size)})...)
	}
	for _, wrap := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
		r := NewReader(wrap(bytes.NewReader(stream)))
		for _, size := range sizes {
			f, err := r.Next(1 << 20)
			require.NoError(t, err)
			in, err := f.Ingress(1 << 20)
			require.NoError(t, err)
			require.Equal(t, runOf(size), in.Messages)
		}
		_, err := r.Next(1 << 20)
		assert.ErrorIs(t, err, io.EOF)
	}
}

func TestAClaimedSizeCostsNoMemory(t *testing.T) {
	r := NewReader(bytes.NewReader([]byte{0, 0, 0, 1}))
	_, err := r.Next(1 << 20)
	assert.ErrorIs(t, err, ErrMalformed)
	_, err = r.Next(1 << 30)
	assert.ErrorIs(t, err, io.EOF)
	assert.Equal(t, len(r.own), cap(r.buf))
}
