package cluster_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/service"
)

const archivePath = "/mnt/archive"

// orderCounter counts its messages, and publishes each to "orders", and the first to "first" too.
type orderCounter struct {
	service.Base
	cluster service.Cluster
	count   uint64
}

func newOrderCounter() service.ClusteredService { return new(orderCounter) }

func (c *orderCounter) OnStart(cluster service.Cluster, image *service.Snapshot) error {
	c.cluster = cluster
	if image == nil {
		return nil
	}
	return binary.Read(image, binary.LittleEndian, &c.count)
}

func (c *orderCounter) OnTakeSnapshot(w io.Writer) error {
	return binary.Write(w, binary.LittleEndian, c.count)
}

func (c *orderCounter) OnSessionMessage(_ *service.ClientSession, msg []byte) {
	if string(msg) == "poison" {
		panic("poisoned")
	}
	c.count++
	_ = c.cluster.Publish("orders", msg)
	if c.count == 1 {
		_ = c.cluster.Publish("first", msg)
	}
}

func (c *orderCounter) OnQuery(service.Query) (service.Answer, error) {
	return service.Answer{Payload: fmt.Append(nil, c.count)}, nil
}

// archiveRig is a cluster of orderCounters that keeps little, and so soon has its past only in the archive.
type archiveRig struct {
	*restoreRig
	// location gives a member's setting at each start.
	location func(cluster.MemberID) string
	// orders are the labels of all that the cluster should hold, and padding is added to each.
	orders  []string
	padding int
}

func sharedArchive(cluster.MemberID) string { return archivePath }

func startArchiveRig(t *testing.T, location func(cluster.MemberID) string, configure ...func(*cluster.Config)) *archiveRig {
	t.Helper()
	r := &archiveRig{location: location, padding: 1 << 10}
	r.restoreRig = startRestoreRig(t, rigOptions{
		factory: func(cluster.MemberID) service.ClusteredService { return newOrderCounter() },
		configure: func(c *cluster.Config) {
			c.Archive, c.Streams.MaxBytes = r.location(c.ID), 16<<10
			for _, f := range configure {
				f(c)
			}
		},
	})
	return r
}

// moment is a cluster time, and how many orders there had been.
type moment struct {
	time  time.Time
	count int
}

// trade sends orders, and returns a moment with a quiet tenth of a second on both sides.
func (r *archiveRig) trade(count int) moment {
	r.t.Helper()
	s := r.Dial()
	for range count {
		label := fmt.Sprint(len(r.orders)+1, "@", time.Now().UnixNano())
		_, err := s.Call(r.ctx, []byte(label+strings.Repeat(" ", r.padding)))
		require.NoError(r.t, err)
		r.orders = append(r.orders, label)
	}
	time.Sleep(100 * time.Millisecond)
	m := moment{time.Now(), len(r.orders)}
	time.Sleep(100 * time.Millisecond)
	require.NoError(r.t, s.Close(r.ctx))
	return m
}

// tradeAndSnapshot returns a moment from before each snapshot.
func (r *archiveRig) tradeAndSnapshot(times int) (moments []moment) {
	r.t.Helper()
	for range times {
		moments = append(moments, r.trade(20))
		_, err := client.Snapshot(r.ctx, r.ClientConfig())
		require.NoError(r.t, err)
	}
	return moments
}

// awaitArchived waits until each member that has an archive has seen all there.
func (r *archiveRig) awaitArchived() {
	r.t.Helper()
	position := r.Sync()
	for _, id := range r.Running() {
		r.await("a member sees all in the archive", func() bool {
			a := r.Node(id).Status().Archive
			return a == nil || (a.Position >= position && a.Problem == "")
		})
	}
}

func (r *archiveRig) awaitTrimmed() {
	r.t.Helper()
	for _, id := range r.Running() {
		r.await("a member trims its log", func() bool { return r.Node(id).Status().FirstPosition > 1 })
	}
}

func (r *archiveRig) awaitProblem(text string) {
	r.t.Helper()
	for _, id := range r.Running() {
		r.await("a member says that it "+text, func() bool { return strings.Contains(r.Node(id).Status().Archive.Problem, text) })
	}
}

// requireNoTrimming goes on trading, and shows that every member keeps all that it has now.
func (r *archiveRig) requireNoTrimming() {
	r.t.Helper()
	position, events := r.Sync(), len(r.orders)
	r.tradeAndSnapshot(4)
	time.Sleep(5 * time.Second)
	for _, id := range r.Running() {
		require.LessOrEqual(r.t, r.Node(id).Status().FirstPosition, position+1)
	}
	r.requireLiveEvent(events + 1)
}

func (r *archiveRig) requireLiveEvent(number int) {
	r.t.Helper()
	cursor := client.Cursor{Incarnation: uint64(r.Node(r.Leader()).Status().History.Incarnation), Number: uint64(number - 1)}
	events, err := client.Subscribe(r.ctx, r.ClientConfig(), "orders", cursor)
	require.NoError(r.t, err)
	defer events.Close()
	event, err := events.Receive(r.ctx)
	require.NoError(r.t, err)
	require.Equal(r.t, r.orders[number-1], strings.TrimSpace(string(event.Payload)))
}

func (r *archiveRig) failArchive(err error) {
	r.beforeDisk(func(op errorfs.Op) error {
		if strings.HasPrefix(op.Path, archivePath) {
			return err
		}
		return nil
	})
}

func (r *archiveRig) open(location string) *archive.Archive {
	r.t.Helper()
	a, err := archive.Open(r.ctx, r.disk, location, "")
	require.NoError(r.t, err)
	return a
}

func (r *archiveRig) requireSound(location string) []archive.Report {
	r.t.Helper()
	reports, err := r.open(location).Verify(r.ctx)
	require.NoError(r.t, err)
	require.NotEmpty(r.t, reports)
	for _, report := range reports {
		require.Empty(r.t, report.Damage)
	}
	return reports
}

func (r *archiveRig) countAt(location string, at time.Time) (int, error) {
	past, err := cluster.AsOf(r.files(), cluster.PastOptions{Archive: location, Time: at}, newOrderCounter)
	if err != nil {
		return 0, err
	}
	answer, err := past.Query(r.ctx, nil)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(answer.Payload))
}

func (r *archiveRig) requireMoments(location string, moments ...moment) {
	r.t.Helper()
	for _, m := range moments {
		count, err := r.countAt(location, m.time)
		require.NoError(r.t, err)
		require.Equal(r.t, m.count, count)
	}
}

// export returns the labels of the events, and the warnings. The stream is "orders" unless another is named.
func (r *archiveRig) export(location string, e datadir.Export) (labels, warnings []string, _ error) {
	if e.Stream == "" {
		e.Stream = "orders"
	}
	e.Warn = func(text string) { warnings = append(warnings, text) }
	e.Emit = func(event lockstep.Event) error {
		labels = append(labels, strings.TrimSpace(string(event.Payload)))
		return nil
	}
	err := e.Run(r.ctx, r.disk, location)
	return labels, warnings, err
}

// requireEverything checks an archive against all that was sent.
func (r *archiveRig) requireEverything(location string, moments ...moment) {
	r.t.Helper()
	r.requireSound(location)
	r.requireMoments(location, append(moments, moment{count: len(r.orders)})...)
	labels, _, err := r.export(location, datadir.Export{})
	require.NoError(r.t, err)
	require.Equal(r.t, r.orders, labels)
}

// objects lists the files below a directory of the rig's disk.
func (r *archiveRig) objects(dir string) (paths []string) {
	names, err := r.disk.List(dir)
	if err != nil {
		return []string{dir}
	}
	for _, name := range names {
		paths = append(paths, r.objects(filepath.Join(dir, name))...)
	}
	return paths
}
