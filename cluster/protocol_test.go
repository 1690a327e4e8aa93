package cluster

import (
	"bytes"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// rawClient is a client with bugs in it.
type rawClient struct {
	t      *testing.T
	conn   net.Conn
	frames *wire.Reader
}

func dialRaw(t *testing.T, node *Node, version byte, first []byte) rawClient {
	conn, err := net.Dial("tcp", node.ClientConfig().Addresses[0])
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	c := rawClient{t: t, conn: conn, frames: wire.NewReader(conn)}
	c.say(slices.Concat([]byte(wire.Magic), []byte{version}, first))
	return c
}

func (c rawClient) say(frame []byte) {
	_, err := c.conn.Write(frame)
	require.NoError(c.t, err)
}

func (c rawClient) await(kind schema.Body) wire.Frame {
	for {
		frame, err := c.frames.Next(1 << 20)
		require.NoError(c.t, err)
		if frame.Kind == kind {
			return frame
		}
	}
}

// badText begins each message of a raw client that is long enough.
const badText = "from a raw client"

func runOf(first uint64, sizes ...int) run.Run {
	q := run.NewQueue(first - 1)
	for _, size := range sizes {
		copy(q.Append(size), badText)
	}
	return q.Take(math.MaxInt)
}

func ingressOf(first uint64, sizes ...int) []byte {
	return new(wire.Encoder).Ingress(wire.Ingress{Messages: runOf(first, sizes...)})
}

func TestABadFrameIsRefusedByNameAndNeverCommitted(t *testing.T) {
	dir := t.TempDir()
	node := startEcho(t, Config{Dir: dir, Limits: Limits{MaxMessageBytes: 100}})
	healthy, err := client.Dial(t.Context(), node.ClientConfig())
	require.NoError(t, err)

	var e wire.Encoder
	opened := byte(0)
	for want, frame := range map[string][]byte{
		"a run starts at message 2, where 1 is next":           ingressOf(2, 20),
		"item 2 has 101 bytes, outside the limits of 0 to 100": ingressOf(1, 20, 101),
		"a run of 2 items holds only 1":                        slices.Clone(e.Ingress(wire.Ingress{Messages: run.Run{First: 1, Count: 2, Bytes: runOf(1, 20).Bytes}})),
		"Redirect is not expected here":                        slices.Clone(e.Redirect("")),
		"points outside the buffer":                            append([]byte{16, 0, 0, 0}, bytes.Repeat([]byte{0xFF}, 16)...),
		"is above the limit":                                   {0xFF, 0xFF, 0xFF, 0xFF},
	} {
		opened++
		c := dialRaw(t, node, wire.Version, e.Connect(wire.Connect{Token: [32]byte{opened}, Connection: 1}))
		c.await(schema.BodyConnected)
		c.await(schema.BodyEgress)
		c.say(frame)
		refused := c.await(schema.BodyRefused).Refused()
		assert.Equal(t, schema.RefusalMalformed, refused.Code)
		assert.Contains(t, refused.Text, want)
	}

	for code, c := range map[schema.Refusal]rawClient{
		schema.RefusalUnsupportedVersion: dialRaw(t, node, wire.Version+1, nil),
		schema.RefusalWrongCluster:       dialRaw(t, node, wire.Version, e.Connect(wire.Connect{Cluster: ids.Cluster{Name: "other"}})),
		schema.RefusalUnknownSession:     dialRaw(t, node, wire.Version, e.Connect(wire.Connect{Session: healthy.ID(), Connection: 99})),
		schema.RefusalMalformed:          dialRaw(t, node, wire.Version, ingressOf(1, 1)),
	} {
		assert.Equal(t, code, c.await(schema.BodyRefused).Refused().Code)
	}

	replies, err := healthy.Call(t.Context(), []byte("unharmed"))
	require.NoError(t, err)
	// Positions cannot tell, since the leader also logs the silence of the sessions that it has refused.
	segment, err := os.ReadFile(filepath.Join(dir, "log", "0000000000000001.seg"))
	require.NoError(t, err)
	assert.True(t, bytes.Contains(segment, []byte("unharmed")))
	assert.False(t, bytes.Contains(segment, []byte(badText)))
	assert.Len(t, replies, 1)
	assert.NoError(t, healthy.Close(t.Context()))
}

func TestAClientThatIgnoresItsCreditIsRefused(t *testing.T) {
	node := startEcho(t, Config{Dir: t.TempDir()})
	session, err := client.Dial(t.Context(), node.ClientConfig())
	require.NoError(t, err)
	require.NoError(t, session.Close(t.Context()))
	c := dialRaw(t, node, wire.Version, new(wire.Encoder).Connect(wire.Connect{Connection: 1}))
	c.await(schema.BodyConnected)
	granted, err := c.await(schema.BodyEgress).Egress()
	require.NoError(t, err)
	_, err = client.Suspend(t.Context(), node.ClientConfig())
	require.NoError(t, err)

	half := int(granted.Credit / 2)
	c.say(ingressOf(1, half))
	c.say(ingressOf(2, half))
	c.say(ingressOf(3, 1))
	assert.Contains(t, c.await(schema.BodyRefused).Refused().Text, "without credit")
}
