//go:build bucket

package bucket

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/testrig"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// s3Server is SeaweedFS on loopback, with the bucket "orders".
type s3Server struct {
	*os.Process
	endpoint string
}

func (s s3Server) location(prefix string) string {
	return "s3://orders/" + prefix + "?endpoint=" + s.endpoint
}

func (s s3Server) store(t *testing.T, prefix string) *store {
	opened, err := open(s.location(prefix))
	require.NoError(t, err)
	t.Cleanup(opened.Close)
	return opened.(*store)
}

func startS3Server(t *testing.T) s3Server {
	useCredentials(t, testKey, testSecret)
	dir := t.TempDir()
	identities := filepath.Join(dir, "s3.json")
	require.NoError(t, os.WriteFile(identities, fmt.Appendf(nil, `{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
		"credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, testKey, testSecret), 0o600))
	args := []string{
		"-logtostderr", "server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.raftHashicorp", "-master.electionTimeout=1s", "-master.volumeSizeLimitMB=256", "-volume.max=32",
		"-filer", "-filer.localSocket=" + filepath.Join(dir, "f"), "-s3", "-s3.localSocket=" + filepath.Join(dir, "s"), "-s3.config=" + identities, "-s3.port.iceberg=0",
	}
	var s s3Server
	var reserved []net.Listener
	for _, flag := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc", "s3.port"} {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		args, reserved = append(args, fmt.Sprintf("-%s=%d", flag, l.Addr().(*net.TCPAddr).Port)), append(reserved, l)
		s.endpoint = "http://" + l.Addr().String()
	}
	for _, l := range reserved {
		require.NoError(t, l.Close())
	}
	var output testkit.Log
	server := exec.CommandContext(t.Context(), "weed", args...)
	server.Dir, server.Env, server.Stdout, server.Stderr = dir, []string{"HOME=" + dir}, &output, &output
	require.NoError(t, server.Start(), "this test needs SeaweedFS on the PATH")
	t.Cleanup(func() {
		_ = server.Wait() // the end of the test's context has killed it
		if t.Failed() {
			t.Log(output.String())
		}
	})
	s.Process = server.Process
	probe := s.store(t, "probe")
	testkit.Await(t, "the server takes an object", func() bool {
		_ = probe.client.MakeBucket(t.Context(), "orders", minio.MakeBucketOptions{}) // it may exist by now
		return probe.Create(t.Context(), rand.Text(), strings.NewReader("x"), 1) == nil
	})
	return s
}

func TestOnAnS3Server(t *testing.T) {
	s := startS3Server(t)
	t.Run("one of several writers gets a name", func(t *testing.T) { testOneWriterWins(t, s.store(t, "race")) })
	t.Run("a cluster is archived, pruned and restored", func(t *testing.T) { testCluster(t, s) })
	t.Run("a wrong secret and a missing bucket are named", func(t *testing.T) {
		_, err := archive.Open(t.Context(), nil, strings.Replace(s.location("a"), "orders", "absent", 1), "")
		require.ErrorContains(t, err, "NoSuchBucket")
		useCredentials(t, testKey, "wrong")
		_, err = archive.Open(t.Context(), nil, s.location("a"), "")
		require.ErrorContains(t, err, "status 403")
	})
}

func testOneWriterWins(t *testing.T, s *store) {
	for round := range 3 {
		name := fmt.Sprint("folder/", round)
		var wins, winner atomic.Int64
		var writers sync.WaitGroup
		for writer := range int64(3) {
			writers.Go(func() {
				if err := s.Create(t.Context(), name, strings.NewReader(fmt.Sprint("by ", writer)), 4); !errors.Is(err, fs.ErrExist) && assert.NoError(t, err) {
					wins.Add(1)
					winner.Store(writer)
				}
			})
		}
		writers.Wait()
		require.EqualValues(t, 1, wins.Load())
		object, err := s.Open(t.Context(), name, 3, 100)
		require.NoError(t, err)
		content, err := io.ReadAll(object)
		require.NoError(t, errors.Join(err, object.Close()))
		require.Equal(t, fmt.Sprint(winner.Load()), string(content))
	}
	_, err := s.Open(t.Context(), "folder/none", 0, 0)
	require.ErrorIs(t, err, fs.ErrNotExist)
}

// ballast makes an image take two parts of an upload.
var ballast = sync.OnceValue(func() []byte {
	b := make([]byte, partBytes+1<<20)
	rand.Read(b)
	return b
})

// counter counts and publishes its messages. Its image is large from the 15th to the 25th.
type counter struct {
	service.Base
	cluster service.Cluster
	count   uint64
}

func newCounter() service.ClusteredService { return new(counter) }

func (c *counter) OnStart(cluster service.Cluster, image *service.Snapshot) error {
	c.cluster = cluster
	if image == nil {
		return nil
	}
	err := binary.Read(image, binary.LittleEndian, &c.count)
	_, restErr := io.Copy(io.Discard, image)
	return errors.Join(err, restErr)
}

func (c *counter) OnTakeSnapshot(w io.Writer) error {
	err := binary.Write(w, binary.LittleEndian, c.count)
	if err == nil && c.count >= 15 && c.count <= 25 {
		_, err = w.Write(ballast())
	}
	return err
}

func (c *counter) OnSessionMessage(_ *service.ClientSession, msg []byte) {
	c.count++
	_ = c.cluster.Publish("orders", msg)
}

func (c *counter) OnQuery(service.Query) (service.Answer, error) {
	return service.Answer{Payload: fmt.Append(nil, c.count)}, nil
}

func testCluster(t *testing.T, s s3Server) {
	location := s.location("eu/equities")
	r := testrig.FromInit(t, cluster.Init, 3, func(cluster.MemberID) service.ClusteredService { return newCounter() })
	for _, c := range r.Configs {
		c.Archive = location
	}
	r.StartAll()
	var moments []time.Time
	trade := func() {
		session := r.Dial(r.Clients)
		for range 10 {
			_, err := session.Call(r.Ctx, bytes.Repeat([]byte("order "), 100))
			require.NoError(t, err)
		}
		reader, err := client.NewReader(r.Clients)
		require.NoError(t, err)
		defer reader.Close()
		answer, err := reader.Query(r.Ctx, nil)
		require.NoError(t, err)
		moments = append(moments, answer.Time)
		position, err := client.Snapshot(r.Ctx, r.Clients)
		require.NoError(t, err)
		require.Positive(t, position)
	}
	awaitArchived := func() {
		for _, node := range r.Nodes {
			position := node.Status().CommitPosition
			r.Await("a member sees all in the archive", func() bool { a := node.Status().Archive; return a.Position >= position && a.Problem == "" })
		}
	}
	requireMoment := func(i int) {
		past, err := cluster.AsOf(r.Ctx, cluster.PastOptions{Archive: location, Time: moments[i]}, newCounter)
		require.NoError(t, err)
		answer, err := past.Query(r.Ctx, nil)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(10*(i+1)), string(answer.Payload))
	}

	trade()
	awaitArchived()
	trade()
	// The cluster trades on while the server hangs, and through a change of leader.
	require.NoError(t, s.Signal(syscall.SIGSTOP))
	trade()
	_, err := client.TransferLeader(r.Ctx, r.Clients, 0)
	require.NoError(t, err)
	trade()
	require.NoError(t, s.Signal(syscall.SIGCONT))
	awaitArchived()
	a, err := archive.Open(r.Ctx, nil, location, r.Clients.Cluster)
	require.NoError(t, err)
	defer a.Close()
	verify := func() []archive.Report {
		reports, err := a.Verify(r.Ctx)
		require.NoError(t, err)
		for _, report := range reports {
			require.Empty(t, report.Damage)
		}
		return reports
	}
	r.Await("the images are archived", func() bool { return verify()[0].Images == 4 })
	r.Stop(r.Members()...)
	for i := range moments {
		requireMoment(i)
	}

	for _, c := range r.Configs {
		require.NoError(t, os.RemoveAll(c.Dir))
	}
	_, err = cluster.Restore(r.Ctx, location, cluster.RestoreOptions{Nodes: r.AllConfigs(), Until: moments[2]})
	require.NoError(t, err)
	moments = moments[:3]
	r.StartAll()
	trade()
	awaitArchived()
	requireMoment(3)
	events := 0
	require.NoError(t, datadir.Export{Stream: "orders", Warn: func(string) {}, Emit: func(lockstep.Event) error { events++; return nil }}.Run(r.Ctx, nil, location))
	assert.Equal(t, 40, events)

	cuts, err := a.PlanPrune(r.Ctx, moments[2])
	require.NoError(t, err)
	removed, err := a.Prune(r.Ctx, cuts)
	require.NoError(t, err)
	assert.Positive(t, removed)
	assert.Len(t, verify(), 2)
	requireMoment(2)
	assert.Zero(t, r.Log.Count(testSecret)+r.Log.Count(testKey))
}
