package consensus

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

func TestTheEventsBeforeACopiedImageSurviveAPowerCut(t *testing.T) {
	l, fs := newLeader(t), vfs.NewCrashableMem()
	open := func(fs vfs.FS) *streamstore.Store {
		s, err := streamstore.Open(streamstore.Options{FS: fs, Dir: "streams", Logger: l.logger})
		require.NoError(t, err)
		t.Cleanup(s.Close)
		return s
	}
	var copied bytes.Buffer
	w := image.NewWriter(&copied, image.Header{Cluster: ids.Cluster{Name: "c", Incarnation: 7}, Position: 5, AppVersion: 1, Digest: 9})
	w.Begin(image.Agent)
	w.Begin(image.Service)
	require.NoError(t, w.Close())
	var b stream.Builder
	b.Add(1, ids.Call{Entry: 4}, 1, []byte("a trade"))
	l.config.Streams.Store = open(fs)
	require.NoError(t, l.config.Streams.Store.Append(b.Finish(nil, "s")))
	l.config.Streams.Store.Release(4)

	listed := snapshot.Image{Position: 5, Bytes: int64(copied.Len()), Digest: fmt.Sprintf("%x", sha256.Sum256(copied.Bytes()))}
	require.NoError(t, (&housekeeper{Module: l.Module}).install(listed, 9, &copied))
	chunks, _, err := open(fs.CrashClone(vfs.CrashCloneCfg{})).Read("s", 0, nil)
	require.NoError(t, err)
	require.Contains(t, string(chunks), "a trade")
}
