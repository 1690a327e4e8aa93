package process

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"reflect"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

const (
	// A node inherits its two listeners, so that their ports are never free for anyone else to take.
	clientsFD, peersFD = 3, 4
	reportInterval     = 50 * time.Millisecond
)

// settings are what the seed chooses for all nodes.
type settings struct {
	SnapshotBytes, SegmentBytes, OutboxSoftBytes int64
	SessionTimeout                               time.Duration
	PreferredLeader                              cluster.MemberID
	Threads                                      int
}

type nodeSpec struct {
	Settings settings
	ID       cluster.MemberID
	Dir      string
	// Members has the proxy's addresses for clients. A peer address is only a name, which Routes turns into the
	// proxy's address for the link from this node.
	Members     []cluster.Member
	Routes      map[string]string
	ClockOffset time.Duration
	Build       workload.Build
	// Harmed is set while it may report damage.
	Harmed bool
}

func (spec *nodeSpec) config() cluster.Config {
	return cluster.Config{
		Cluster: "torture", ID: spec.ID, Dir: spec.Dir, Members: spec.Members,
		SnapshotBytes: spec.Settings.SnapshotBytes, SessionTimeout: spec.Settings.SessionTimeout, PreferredLeader: spec.Settings.PreferredLeader,
		Limits: cluster.Limits{OutboxSoftBytes: spec.Settings.OutboxSoftBytes},
	}
}

func (spec *nodeSpec) serve(orders <-chan order, record history.Recorder) error {
	runtime.GOMAXPROCS(spec.Settings.Threads)
	var offset atomic.Int64
	offset.Store(int64(spec.ClockOffset))
	env := environment.From(context.Background())
	env.FS, env.SegmentBytes = workload.WatchImages(env.FS, spec.ID, record), spec.Settings.SegmentBytes
	env.Listen = func(address string) (net.Listener, error) {
		if address == spec.Members[spec.ID-1].ClientAddress {
			return net.FileListener(os.NewFile(clientsFD, "clients"))
		}
		return net.FileListener(os.NewFile(peersFD, "peers"))
	}
	env.DialPeer = func(ctx context.Context, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", cmp.Or(spec.Routes[address], address))
	}
	config := spec.config()
	config.Clock = func() time.Time { return workload.Clock(history.Now() + offset.Load()) }
	config.Logger = slog.New(slog.NewTextHandler(workload.LogWriter(spec.ID, record, func() bool { return spec.Harmed }), nil))
	config.Logger.Info("starting")
	// On an empty directory the start lasts until the node is invited, and the order to finish may come first.
	ordered, finish := context.WithCancel(context.Background())
	defer finish()
	var mistake atomic.Value
	mistake.Store(workload.Mistake(""))
	go func() {
		defer finish()
		for o := <-orders; !o.Finish; o = <-orders {
			if o.ClockOffset != nil {
				offset.Store(int64(*o.ClockOffset))
			} else {
				mistake.Store(o.Mistake)
			}
		}
	}()
	mistakeAt := func(entry client.Position) workload.Mistake {
		return cmp.Or(mistake.Load().(workload.Mistake), spec.Build.MistakeAt(entry))
	}
	node, err := cluster.Start(environment.With(ordered, env), config, workload.Service(spec.ID, record, mistakeAt))
	if errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	reports, ticks := json.NewEncoder(os.Stdout), time.Tick(reportInterval)
	for reported := (client.MemberStatus{}); ; {
		select {
		case <-node.Done():
			return errors.Join(errors.New("the node has stopped"), node.Err())
		case <-ordered.Done():
			return node.Shutdown(context.Background())
		case <-ticks:
			// These change all the time, and would wake the parent for nothing.
			status := node.Status()
			status.CommitPosition, status.AppliedPosition, status.ConfirmedPosition, status.ClockSkew = 0, 0, 0, 0
			if !reflect.DeepEqual(status, reported) {
				reported = status
				_ = reports.Encode(status) // without a parent, the process is about to end
			}
		}
	}
}

func serveCrowd(config workload.CrowdConfig, files []string, orders <-chan order, record history.Recorder) error {
	runtime.GOMAXPROCS(1)
	past := history.New()
	for _, file := range files {
		// A process that was killed at once has no file.
		if err := past.Load(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	crowd := workload.StartCrowd(context.Background(), config, past, record)
	<-orders
	crowd.Finish()
	<-crowd.Done()
	return nil
}
