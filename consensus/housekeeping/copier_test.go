package housekeeping

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/consensus/transfer"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

var (
	quiet  = slog.New(slog.DiscardHandler)
	wanted = core.WantedImage{Position: 5, Taker: 2, Digest: 9}
)

func openImages(t *testing.T) (*store.Store, *snapshot.Store) {
	fs := vfs.NewMem()
	records, err := store.Open(fs, "store", quiet)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, records.Close()) })
	images, err := snapshot.Open(snapshot.Options{FS: fs, Dir: "images", Catalog: records, Logger: quiet})
	require.NoError(t, err)
	return records, images
}

// unguarded is a part of a core that only the test's goroutine uses.
type unguarded[Part any] struct {
	core.Guarded[Part]
	part *Part
}

func (u unguarded[Part]) Read(read func(*Part)) { read(u.part) }

// newCopier is that of a follower which wants an image.
func newCopier(t *testing.T) *Copier {
	_, images := openImages(t)
	follower := core.New(core.Config{})
	follower.Event(control.ActionApplied{Position: wanted.Position, Digest: wanted.Digest, Request: batch.ClusterActionRequest{Taker: wanted.Taker}})
	return &Copier{
		Store: images, Snapshots: unguarded[core.Snapshots]{part: &follower.Snapshots}, StallTimeout: time.Minute,
		Progress: func() control.Progress { return control.Progress{} }, SyncEvents: func() error { return nil },
		Starved: func() bool { return false }, Lagging: func() bool { return false },
	}
}

func soundImage(t testing.TB, serviceBytes int) (content []byte, digest string) {
	var file bytes.Buffer
	w := image.NewWriter(&file, image.Header{Cluster: ids.Cluster{Name: "c", Incarnation: 7}, Position: wanted.Position, AppVersion: 1, Digest: wanted.Digest})
	w.Begin(image.Agent)
	w.Begin(image.Service)
	_, err := w.Write(make([]byte, serviceBytes))
	require.NoError(t, errors.Join(err, w.Close()))
	return file.Bytes(), fmt.Sprintf("%x", sha256.Sum256(file.Bytes()))
}

// pipes reaches a server. Each connection breaks once the server has written so many bytes to it.
type pipes struct {
	server     peer.Server
	breakAfter int
	carried    atomic.Int64
}

func (p *pipes) dial(ctx context.Context, _ lockstep.MemberID) (net.Conn, error) {
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		_ = p.server.Serve(ctx, &breakingConn{Conn: far, pipes: p, left: cmp.Or(p.breakAfter, math.MaxInt)}, 1)
	}()
	return near, nil
}

type breakingConn struct {
	net.Conn
	pipes *pipes
	left  int
}

func (c *breakingConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p[:min(len(p), c.left)])
	c.left -= n
	c.pipes.carried.Add(int64(n))
	if n < len(p) {
		err = io.ErrClosedPipe
	}
	return n, err
}

// reachTaker gives a copier a taker that has the image.
func reachTaker(t *testing.T, c *Copier, serviceBytes int) (*Copier, *pipes) {
	taker, link := newCopier(t), new(pipes)
	content, digest := soundImage(t, serviceBytes)
	require.NoError(t, taker.Store.Install(snapshot.Image{Position: wanted.Position, Bytes: int64(len(content)), Digest: digest}, bytes.NewReader(content)))
	taker.Serve(&link.server)
	c.Dial = link.dial
	return taker, link
}

func TestTheEventsBeforeACopiedImageSurviveAPowerCut(t *testing.T) {
	c, fs := newCopier(t), vfs.NewCrashableMem()
	open := func(fs vfs.FS) *streamstore.Store {
		s, err := streamstore.Open(streamstore.Options{FS: fs, Dir: "streams", Logger: quiet})
		require.NoError(t, err)
		t.Cleanup(s.Close)
		return s
	}
	var b stream.Builder
	b.Add(1, lockstep.CallPosition{Entry: 4}, 1, []byte("a trade"))
	streams := open(fs)
	require.NoError(t, streams.Append(b.Finish(nil, "s")))
	streams.Release(4)
	c.SyncEvents = streams.Sync

	reachTaker(t, c, 0)
	require.NoError(t, c.fetch(t.Context(), wanted))
	chunks, _, err := open(fs.CrashClone(vfs.CrashCloneCfg{})).Read("s", 0, nil)
	require.NoError(t, err)
	require.Contains(t, string(chunks), "a trade")
}

func TestACopyGoesOnAfterEachBreak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 2 << 20
		c := newCopier(t)
		taker, link := reachTaker(t, c, size)
		link.breakAfter = size / 7
		require.NoError(t, c.fetch(t.Context(), wanted))
		assert.Equal(t, taker.Store.Newest(), c.Store.Newest())
		assert.Less(t, int(link.carried.Load()), size*5/4)
	})
}

func TestACopyThatGetsNowhereIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := newCopier(t), time.Now()
		_, link := reachTaker(t, c, 1<<20)
		link.breakAfter = 1000
		require.Error(t, c.fetch(t.Context(), wanted))
		assert.InDelta(t, copyPatience, time.Since(start), float64(time.Second))
	})
}

func TestACopyYieldsToTheLogForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCopier(t)
		taker, link := reachTaker(t, c, 1<<20)
		c.Starved = func() bool { return true }
		require.ErrorIs(t, c.fetch(t.Context(), wanted), errStarved)
		require.Less(t, int(link.carried.Load()), 1000)

		c.yielded = 0
		start := time.Now()
		c.Starved = func() bool { return link.carried.Load() > 1<<19 && time.Since(start) < copyPatience/2 }
		require.NoError(t, c.fetch(t.Context(), wanted))
		assert.Equal(t, taker.Store.Newest(), c.Store.Newest())
		assert.Less(t, int(link.carried.Load()), 5<<18)
	})
}

type memoryFile struct{ *bytes.Reader }

func (memoryFile) Close() error { return nil }

// Whatever the taker of a delegated image answers, only bytes that match their digest are stored.
func FuzzImageAnswers(f *testing.F) {
	content, digest := soundImage(f, 0)
	f.Add(int64(len(content)), digest, content)
	f.Add(int64(len(content)), "", content)
	f.Add(int64(1<<60), digest, content)
	f.Fuzz(func(t *testing.T, size int64, claimed string, part []byte) {
		c := newCopier(t)
		link := new(pipes)
		c.Dial = link.dial
		imageCall.Handle(&link.server, func(context.Context, ids.Replica, lockstep.Position) (imageAnswer, error) {
			return imageAnswer{State: imageReady, Bytes: size, Digest: claimed}, nil
		})
		imageFile.Serve(&link.server, func(ids.Replica, lockstep.Position) (transfer.File, error) {
			return memoryFile{bytes.NewReader(part)}, nil
		})
		var err error
		testkit.Bounded(t, 1<<20+8*len(part), func() { err = c.fetch(t.Context(), wanted) })
		if err != nil {
			require.False(t, size == int64(len(content)) && claimed == digest && bytes.Equal(part, content), "%v", err)
			require.Empty(t, c.Store.List())
			return
		}
		var stored bytes.Buffer
		require.NoError(t, c.Store.Copy(&stored, c.Store.Newest()))
		require.Equal(t, claimed, fmt.Sprintf("%x", sha256.Sum256(stored.Bytes())))
		require.True(t, bytes.HasPrefix(part, stored.Bytes()))
	})
}
