package housekeeping

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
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

func playBack(answers ...imageAnswer) func() (imageAnswer, error) {
	return func() (next imageAnswer, _ error) {
		if len(answers) == 0 {
			return next, io.EOF
		}
		next, answers = answers[0], answers[1:]
		return next, nil
	}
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

	content, digest := soundImage(t, 0)
	require.NoError(t, c.receive(wanted, playBack(imageAnswer{State: imageReady, Bytes: int64(len(content)), Digest: digest}, imageAnswer{Part: content})))
	chunks, _, err := open(fs.CrashClone(vfs.CrashCloneCfg{})).Read("s", 0, nil)
	require.NoError(t, err)
	require.Contains(t, string(chunks), "a trade")
}

func TestAnImageOfSeveralPartsArrivesWhole(t *testing.T) {
	taker, other := newCopier(t), newCopier(t)
	content, digest := soundImage(t, 5*imagePartBytes/2)
	require.NoError(t, taker.Store.Install(snapshot.Image{Position: wanted.Position, Bytes: int64(len(content)), Digest: digest}, bytes.NewReader(content)))
	var answers []imageAnswer
	require.NoError(t, taker.send(wanted.Position, func(a imageAnswer) error {
		a.Part = slices.Clone(a.Part)
		answers = append(answers, a)
		return nil
	}))
	require.Len(t, answers, 4)
	require.NoError(t, other.receive(wanted, playBack(answers...)))
	assert.Equal(t, taker.Store.Newest(), other.Store.Newest())
}

// Whatever the taker of a delegated image answers, only bytes that match their digest are stored.
func FuzzImageAnswers(f *testing.F) {
	content, digest := soundImage(f, 0)
	f.Add(int64(len(content)), digest, content)
	f.Add(int64(len(content)), "", content)
	f.Add(int64(1<<60), digest, content)
	f.Fuzz(func(t *testing.T, size int64, claimed string, part []byte) {
		c := newCopier(t)
		answers := playBack(imageAnswer{State: imagePending, Reached: true, Work: 1}, imageAnswer{State: imageReady, Bytes: size, Digest: claimed}, imageAnswer{Part: part})
		var err error
		testkit.Bounded(t, 1<<20+8*len(part), func() { err = c.receive(wanted, answers) })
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
