package cluster

import (
	"context"
	"crypto/sha256"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/service"
)

// pausedService waits in OnTakeSnapshot and in OnSessionMessage until it is released, and then writes what it can.
type pausedService struct {
	service.Base
	cluster           service.Cluster
	entered, released chan struct{}
	enter, release    func()
}

func (s *pausedService) OnStart(c service.Cluster, _ *service.Snapshot) error {
	s.cluster = c
	return nil
}

func (s *pausedService) OnSessionMessage(_ *service.ClientSession, message []byte) {
	s.enter()
	<-s.released
	_ = s.cluster.Publish("events", message) // the test looks at the files
}

func (s *pausedService) OnTakeSnapshot(w io.Writer) error {
	s.enter()
	<-s.released
	_, err := w.Write(make([]byte, 4<<20))
	return err
}

// startPaused returns once the request has brought the service into one of its hooks.
func startPaused(t *testing.T, config Config, request func(context.Context, client.Config)) (*Node, *pausedService) {
	s := &pausedService{entered: make(chan struct{}), released: make(chan struct{})}
	s.enter, s.release = sync.OnceFunc(func() { close(s.entered) }), sync.OnceFunc(func() { close(s.released) })
	config.Logger = slog.New(slog.DiscardHandler)
	node, err := Start(t.Context(), config, func() service.ClusteredService { return s })
	require.NoError(t, err)
	var requesting sync.WaitGroup
	requesting.Go(func() { request(t.Context(), node.ClientConfig()) })
	t.Cleanup(func() {
		s.release()
		_ = node.Close() // the test has checked the result
		requesting.Wait()
	})
	select {
	case <-s.entered:
	case <-node.Done():
		require.FailNow(t, "the node has stopped", "%v", node.Err())
	}
	return node, s
}

// The node stops under these requests, so their results do not matter.

func requestSnapshot(ctx context.Context, config client.Config) { _, _ = client.Snapshot(ctx, config) }

func requestMessage(ctx context.Context, config client.Config) {
	if session, err := client.Dial(ctx, config); err == nil {
		_, _ = session.Call(ctx, []byte("event"))
		_ = session.Close(ctx)
	}
}

// digestTree has an entry for each file and directory.
func digestTree(t *testing.T, root string) map[string][sha256.Size]byte {
	digests := map[string][sha256.Size]byte{}
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && !entry.IsDir() {
			content, err = os.ReadFile(path)
		}
		digests[path] = sha256.Sum256(content)
		return err
	}))
	return digests
}

func TestAHookThatIsLeftRunningWritesNothingInTheDirectory(t *testing.T) {
	t.Parallel()
	for hook, request := range map[string]func(context.Context, client.Config){"OnTakeSnapshot": requestSnapshot, "OnSessionMessage": requestMessage} {
		t.Run(hook, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			node, s := startPaused(t, Config{Dir: dir, StallTimeout: leastHookWait / 10}, request)
			require.ErrorContains(t, node.Close(), "is left running")
			before := digestTree(t, dir)

			s.release()
			<-node.run.Load().agentDone
			// The agent would come to these after an activation, and after a divergence.
			require.Error(t, node.run.Load().dir.Records().NoteAppVersion(2))
			node.run.Load().saveEvidenceImage(s.OnTakeSnapshot)
			require.Equal(t, before, digestTree(t, dir))
			images, err := os.ReadDir(filepath.Join(dir, datadir.ImageDir))
			require.NoError(t, err)
			require.Empty(t, images, "no partial image is left")
		})
	}
}

func TestCloseGivesASnapshotLongerThanOtherHooks(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	node, s := startPaused(t, Config{Dir: dir, StallTimeout: leastHookWait}, requestSnapshot)
	go func() {
		<-node.run.Load().path.ctx.Done()
		time.AfterFunc(leastHookWait+time.Second, s.release)
	}()
	require.NoError(t, node.Close())
	images, err := filepath.Glob(filepath.Join(dir, datadir.ImageDir, "*.image"))
	require.NoError(t, err)
	require.Len(t, images, 1)
}
