package faults

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

const (
	reportInterval = 50 * time.Millisecond
	// pendingOrders is far more than the faults give an instance at once.
	pendingOrders = 64
)

// settings are what the seed chooses for all nodes.
type settings struct {
	SnapshotBytes, SegmentBytes, OutboxSoftBytes int64
	SessionTimeout                               time.Duration
	PreferredLeader                              cluster.MemberID
	Threads                                      int
}

type nodeSpec struct {
	Settings    settings
	ID          cluster.MemberID
	Dir         string
	Members     []cluster.Member
	ClockOffset time.Duration
	Build       workload.Build
	Ailments    []ailment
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

// mayReport excuses a line about damage. A bad build rightly finds that it publishes other events than were stored.
func (spec *nodeSpec) mayReport(line string) bool {
	return spec.Harmed || (spec.Build.Mistake != "" && strings.Contains(line, "other events"))
}

// serve runs a node until it stops, is told to finish, or ctx ends. It reports each change of the node's status.
func (spec *nodeSpec) serve(ctx context.Context, env environment.Environment, orders <-chan order, record history.Recorder, report func(client.MemberStatus)) error {
	var offset atomic.Int64
	offset.Store(int64(spec.ClockOffset))
	sick := &sickness{dir: spec.Dir, active: map[ailment]cure{}}
	sick.disk.RealTime = !history.IsSimulated()
	sick.set(spec.Ailments)
	env.FS, env.SegmentBytes = workload.WatchImages(sick.disk.Wrap(env.FS), spec.ID, record), spec.Settings.SegmentBytes
	config := spec.config()
	config.Clock = func() time.Time { return workload.Clock(history.Now() + offset.Load()) }
	config.Logger = slog.New(slog.NewTextHandler(workload.LogWriter(spec.ID, record, spec.mayReport), nil))
	config.Logger.Info("starting")
	// On an empty directory the start lasts until the node is invited, and the order to finish may come first.
	ordered, finish := context.WithCancel(ctx)
	defer finish()
	var mistake atomic.Value
	mistake.Store(workload.Mistake(""))
	go func() {
		for {
			select {
			case <-ctx.Done():
				sick.set(nil) // a simulated node that has been killed must come to its end
				return
			case o := <-orders:
				switch {
				case o.Finish:
					finish()
				case o.ClockOffset != nil:
					offset.Store(int64(*o.ClockOffset))
				case o.Ailments != nil:
					sick.set(*o.Ailments)
				default:
					mistake.Store(o.Mistake)
				}
			}
		}
	}()
	mistakeAt := func(entry client.Position) workload.Mistake {
		return cmp.Or(mistake.Load().(workload.Mistake), spec.Build.MistakeAt(entry))
	}
	node, err := cluster.Start(environment.With(ordered, env), config, workload.Service(spec.ID, sick.slowHooks(record), mistakeAt))
	if errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	ticks := time.Tick(reportInterval)
	for reported := (client.MemberStatus{}); ; {
		select {
		case <-node.Done():
			return errors.Join(errors.New("the node has stopped"), node.Err())
		case <-ordered.Done():
			return node.Shutdown(ctx)
		case <-ticks:
			// These change all the time, and would wake the parent for nothing.
			status := node.Status()
			status.CommitPosition, status.AppliedPosition, status.ConfirmedPosition, status.ClockSkew = 0, 0, 0, 0
			if !reflect.DeepEqual(status, reported) {
				reported = status
				report(status)
			}
		}
	}
}

// serveCrowd runs clients until they have finished on an order, or ctx ends.
func serveCrowd(ctx context.Context, config workload.CrowdConfig, past *history.History, orders <-chan order, record history.Recorder) {
	crowd := workload.StartCrowd(ctx, config, past, record)
	select {
	case <-orders:
		crowd.Finish()
	case <-ctx.Done():
	}
	<-crowd.Done()
}
