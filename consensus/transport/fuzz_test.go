package transport

import (
	"bytes"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

var testPeer = hello{From: 1, To: 2}

// framed gives any meta and data a sound header.
func framed(meta, data []byte) *frameReader {
	var e frameEncoder
	e.begin()
	e.meta, e.parts = append(e.meta, meta...), append(e.parts, data)
	return &frameReader{from: bytes.NewReader(slices.Concat(e.finish()...))}
}

func partsOf(t testing.TB, frame []byte) (meta, data []byte) {
	r := frameReader{from: bytes.NewReader(frame)}
	data, err := r.read()
	require.NoError(t, err)
	return r.meta, data
}

// A header alone cannot claim memory.
func FuzzFrame(f *testing.F) {
	f.Add(encoded(testFrame()))
	f.Add([]byte{0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 0, 0})
	f.Add([]byte{0, 0, 0, 0, 0, 0, 0, 9, 0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, stream []byte) {
		r := frameReader{from: bytes.NewReader(stream)}
		// The race detector's build allocates twice for one slices.Grow.
		testkit.Bounded(t, 2*trustedBytes+8*len(stream), func() {
			if data, err := r.read(); err == nil {
				require.True(t, bytes.HasPrefix(stream[frameHeader:], append(r.meta, data...)))
			}
		})
	})
}

func FuzzMessages(f *testing.F) {
	meta, data := partsOf(f, encoded(testFrame()))
	f.Add(meta, data)
	f.Add(appendWords(nil, 1<<40), []byte{})
	f.Fuzz(func(t *testing.T, meta, data []byte) {
		var first Frame
		var err error
		testkit.Bounded(t, 16*(len(meta)+len(data)), func() { first, err = framed(meta, data).readMessages() })
		if err != nil {
			require.ErrorIs(t, err, errBadFrame)
			return
		}
		meta, data = partsOf(t, encoded(first))
		second, err := framed(meta, data).readMessages()
		require.NoError(t, err)
		require.Equal(t, first, second)
		for i := range first.Messages {
			if err := checkMessage(&first.Messages[i], testPeer); err != nil {
				require.ErrorIs(t, err, errBadFrame)
			}
		}
	})
}

// script is a connection whose other end says what it is given, and takes anything.
type script struct {
	net.Conn
	says io.Reader
}

func (s script) Read(p []byte) (int, error) { return s.says.Read(p) }
func (script) Write(p []byte) (int, error)  { return len(p), nil }
func (script) SetDeadline(time.Time) error  { return nil }
func (script) RemoteAddr() net.Addr         { return nil }

// Only a hello of this cluster's, meant for this member, is welcomed.
func FuzzHandshake(f *testing.F) {
	member := func(id lockstep.MemberID) *Transport {
		return New(Config{Cluster: testCluster, Member: id, Roster: members.NewRoster(map[lockstep.MemberID]members.Address{1: {Peer: "a"}, 2: {Peer: "b"}}), Logger: slog.New(slog.DiscardHandler)})
	}
	from, to := member(1), member(2)
	sound, err := binary.Append(nil, binary.LittleEndian, from.hello(2, messageStream))
	require.NoError(f, err)
	f.Add(sound)
	welcomed := binary.LittleEndian.AppendUint64([]byte{byte(welcome)}, 2)
	f.Add(welcomed)
	f.Add(welcomed[:1])
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, input []byte) {
		_, _, err := from.greet(script{says: bytes.NewReader(input)}, from.hello(2, messageStream))
		require.Equal(t, bytes.HasPrefix(input, welcomed), err == nil)
		stranger := to.gate.Enter(script{says: bytes.NewReader(input)})
		_, got, err := to.admit(stranger)
		_ = stranger.Leave()
		if bytes.Equal(input, sound) {
			require.NoError(t, err)
		}
		if err == nil {
			want := member(got.From.Member()).hello(2, got.Stream)
			want.From = got.From
			if !got.Stream.isRafts() {
				want.To = got.To&^ids.Replica(ids.MaxMember) | 2
			}
			if got.isGuest() && got.Incarnation == 0 {
				want.Incarnation = 0
			}
			require.Equal(t, want, got)
		}
	})
}
