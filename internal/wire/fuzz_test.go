package wire

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/watch"
)

// encodeAny is the inverse of decodeAll.
func encodeAny(t *testing.T, value any) []byte {
	var e Encoder
	switch v := value.(type) {
	case Connect:
		return e.Connect(v)
	case Connected:
		return e.Connected(v)
	case string:
		return e.Redirect(v)
	case Refused:
		return e.Refused(v)
	case Ingress:
		return e.Ingress(v)
	case Egress:
		return e.Egress(v)
	case Closed:
		return e.Closed(v)
	case []byte:
		return e.Admin(v)
	case readOf:
		return e.Read(string(v))
	case Reading:
		return e.Reading(v)
	case Subscribe:
		return e.Subscribe(v)
	case events:
		return e.Events([]byte(v.chunks))
	case locate:
		return e.Locate(v.stream, v.time)
	case Place:
		return e.Place(v)
	case query:
		return e.Query([]byte(v.request), v.stale)
	case Answer:
		return e.Answer(v)
	case Watch:
		return e.Watch(v)
	case watch.Want:
		return e.Want(v)
	case watch.Push:
		return e.Push(v)
	case watch.Verdict:
		return e.Verdict(v)
	case token:
		return e.Credentials(string(v))
	}
	if value == schema.BodyClose {
		return e.Close()
	}
	if value == schema.BodyWait {
		return e.Wait()
	}
	require.Equal(t, schema.BodyRelease, value, "a kind of frame that this test cannot encode")
	return e.Release()
}

func FuzzFrame(f *testing.F) {
	for _, s := range samples() {
		f.Add(s.frame[sizePrefix:])
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var first any
		var err error
		testkit.Bounded(t, 8*len(frame), func() { first, err = decodeAll(slices.Clip(frame)) })
		if err != nil {
			require.ErrorIs(t, err, ErrMalformed)
			return
		}
		encoded := encodeAny(t, first)
		second, err := decodeAll(encoded[sizePrefix:])
		require.NoError(t, err)
		require.Equal(t, encoded, encodeAny(t, second))
	})
}

// pieces returns at most size bytes a read.
type pieces struct {
	from io.Reader
	size int
}

func (p pieces) Read(into []byte) (int, error) { return p.from.Read(into[:min(len(into), p.size)]) }

// However a stream arrives, the reader finds the frames that cutting it by hand does. A large frame comes
// first, so that the rest meets each of the reader's buffers.
func FuzzReader(f *testing.F) {
	var stream []byte
	for _, s := range samples() {
		stream = append(stream, s.frame...)
	}
	f.Add(stream, uint32(0), uint16(0))
	f.Add(stream, uint32(900), uint16(7))
	f.Add(stream, uint32(200_000), uint16(60_000))
	f.Add([]byte{0, 0, 0, 1, 0}, uint32(5000), uint16(5000))
	f.Fuzz(func(t *testing.T, stream []byte, lead uint32, piece uint16) {
		limit := FrameBytes(MaxMessageBytes)
		stream = append(new(Encoder).Admin(make([]byte, lead%(1<<18))), stream...)
		r := NewReader(pieces{bytes.NewReader(stream), int(piece) + 1})
		testkit.Bounded(t, 8*len(stream), func() {
			for rest := stream; ; {
				got, err := r.Next(limit)
				if len(rest) < sizePrefix {
					require.ErrorIs(t, err, io.EOF)
					return
				}
				size := int(binary.LittleEndian.Uint32(rest))
				rest = rest[sizePrefix:]
				if size > limit {
					require.ErrorIs(t, err, ErrMalformed)
					return
				} else if size > len(rest) {
					require.ErrorIs(t, err, io.EOF)
					return
				}
				want, wantErr := Decode(rest[:size:size])
				require.Equal(t, wantErr, err)
				require.True(t, want.Kind == got.Kind && bytes.Equal(want.body.Bytes, got.body.Bytes))
				rest = rest[size:]
			}
		})
	})
}
