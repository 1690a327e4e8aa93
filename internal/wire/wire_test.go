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

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/closing"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func runOf(sizes ...int) run.Run {
	q := run.NewQueue(4)
	for _, size := range sizes {
		copy(q.Append(size), bytes.Repeat([]byte{byte(size)}, size))
	}
	return q.Take(math.MaxInt)
}

type token string

type sample struct {
	frame []byte
	value any
}

// samples sets every field, so that a layout which has drifted from the schema shows.
func samples() []sample {
	cluster := ids.Cluster{Name: "c", Incarnation: 9}
	connect := Connect{Cluster: cluster, Session: 1, Token: [TokenBytes]byte{1, 2}, Connection: 3, Received: 4,
		Name: "n", FirstReply: 5, Timeouts: batch.Timeouts{Disconnect: time.Second, Expiry: time.Hour}}
	connected := Connected{Cluster: cluster, Session: 1, Applied: 2, MaxMessageBytes: 3, Keepalive: time.Second, AckBytes: 5, Addresses: []string{"a:1", "b:2"},
		Heartbeat: time.Millisecond, FirstReply: 6}
	refused := Refused{Code: schema.RefusalMalformed, Text: "no"}
	ingress := Ingress{Messages: runOf(0, 3), Received: 1, Credit: 2}
	egress := Egress{Replies: runOf(8, 11), Applied: 1, LastReply: 2, Credit: 3}
	closed := Closed{Reason: closing.Reason{Cause: closing.ByService, Code: 1, Text: "bye"}, Applied: 2, LastReply: 3}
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
