package consensus

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	imagefile "github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

type line struct {
	io.Reader
	io.Writer
}

// connect gives the leader a session whose connection has a credit, and no socket.
func (l leader) connect(box *outbox.Outbox, credit uint64) *connection {
	c := &connection{heard: func() bool { return false }, answers: make(chan answer, 1), wake: make(chan struct{}, 1)}
	l.leadership.admit(c, wire.Connect{Connection: 1}, auth.Principal{})
	l.leadership.sequencer.connects = nil
	l.step(control.SessionConnected{Term: 2, Request: c.connect.Request, Session: control.Session{Outbox: box, Epoch: 1}}, false)
	c.granted.Store(credit)
	return c
}

// Whatever a client sends in a session, each batch decodes, and holds its messages in order and within the limit.
func FuzzSession(f *testing.F) {
	var e wire.Encoder
	first, second := messagesOf(2), messagesOf(1)
	second.First = 3
	f.Add(slices.Concat(
		slices.Clone(e.Ingress(wire.Ingress{Messages: first, Credit: 9})), slices.Clone(e.Ingress(wire.Ingress{Messages: second, Received: 5})),
		slices.Clone(e.Close()), e.Release(),
	))
	f.Add(e.Connect(wire.Connect{}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		l := newLeader(t)
		c := l.connect(outbox.New(1, run.Run{First: 1}), 1<<10)
		frames, next := wire.NewReader(bytes.NewReader(stream)), uint64(1)
		for l.readWithinPool(c, frames, nil) == nil {
			for _, entry := range l.proposed {
				var b batch.Batch
				require.NoError(t, b.Decode(entry))
				for _, r := range b.Runs {
					require.NoError(t, r.Messages.Check(0, int(testLimits.MaxMessageBytes)))
					require.Equal(t, next, r.Messages.First)
					next += uint64(r.Messages.Count)
				}
			}
			l.endings()
		}
		l.leadership.drop(c)
		require.Zero(t, l.leadership.sequencer.overdraft.lent)
	})
}

// Whatever the taker of a delegated image answers, only bytes that match their digest are stored.
func FuzzImageExchange(f *testing.F) {
	const position = 7
	var file bytes.Buffer
	require.NoError(f, imagefile.NewWriter(&file, imagefile.Header{Position: position}).Close())
	image := file.String()
	sum := sha256.Sum256([]byte(image))
	ready := imageReport{State: imageReady, Reached: true, Bytes: int64(len(image)), Digest: [64]byte([]byte(hex.EncodeToString(sum[:])))}
	sound, err := binary.Append(nil, binary.LittleEndian, []imageReport{{State: imagePending, Reached: true, Work: 1}, ready})
	require.NoError(f, err)
	sound = append(sound, image...)
	f.Add(sound)
	ready.Bytes = 1 << 60
	huge, err := binary.Append(nil, binary.LittleEndian, ready)
	require.NoError(f, err)
	f.Add(huge)
	f.Fuzz(func(t *testing.T, answer []byte) {
		h := housekeeper{Module: newLeader(t).Module}
		h.agent.wanted = delegatedImage{position: position, taker: 2}
		var err error
		testkit.Bounded(t, 1<<20+8*len(answer), func() { err = h.fetchImage(line{bytes.NewReader(answer), io.Discard}, h.agent.wanted) })
		if err != nil {
			require.NotEqual(t, sound, answer)
			require.Empty(t, h.images.List())
			return
		}
		var stored, served bytes.Buffer
		require.NoError(t, h.images.Copy(&stored, h.images.Newest()))
		require.True(t, bytes.Contains(answer, stored.Bytes()))
		require.NoError(t, h.serveImage(line{bytes.NewReader(binary.LittleEndian.AppendUint64(nil, position)), &served}))
		require.True(t, bytes.Contains(answer, served.Bytes()[binary.Size(ready)-len(ready.Digest):]))
	})
}
