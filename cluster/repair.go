package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/internal/join"
	"github.com/lockstep-rsm/lockstep/cluster/internal/scrub"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/members/changes"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/internal/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

const (
	// A node starts again for damage at most maxRestarts times within restartWindow. That ends a loop over damage which
	// every run meets and no start finds. The repairs that move files have a stored bound of their own.
	maxRestarts, restartWindow = 10, 24 * time.Hour
	// refetchWait is how long a node whose streams have failed under it stays down to ask for leave to fetch them. The
	// others may need its vote, so it then starts on the streams that it has.
	refetchWait = 5 * time.Second
	// startRepairWait is how long Start waits for the others. Its caller may be about to start them, one after another.
	startRepairWait = 30 * time.Second
	// releaseInterval is how often a node that keeps damaged files looks whether it needs their space.
	releaseInterval = 250 * time.Millisecond
	// streamsMargin is more than the streams' directory takes beside its events.
	streamsMargin = 256 << 20
)

// starter begins a node's runs, and repairs the directory between them. One goroutine at a time may call its methods.
type starter struct {
	// config has its defaults, and own is what it said before it had them.
	config   Config
	own      wire.SharedSettings
	versions lockstep.AppVersions
	factory  func() service.ClusteredService

	// repairWait is as in join.Options. It is 0 once Start has returned, since the wait then holds up no caller.
	repairWait time.Duration
	restarts   []time.Time
	// waiting says what a repair is waiting for, as a MemberStatus.Problem. Any goroutine may read it.
	waiting atomic.Pointer[string]
}

// start begins a run, and repairs whatever damage keeps it from that.
func (s *starter) start(ctx context.Context) (*nodeRun, error) {
	defer s.waiting.Store(nil)
	for {
		run := s.newRun(ctx)
		err := run.begin(ctx, s.own, s.factory)
		if err == nil {
			return run, nil
		}
		if !run.isRepairable(err) {
			return nil, err
		}
		if err := s.repair(ctx, err, false); err != nil {
			return nil, err
		}
	}
}

// restart is start after a run that has stopped for a repairable cause.
func (s *starter) restart(ctx context.Context, cause error) (*nodeRun, error) {
	if err := s.repair(ctx, cause, true); err != nil {
		s.waiting.Store(nil)
		return nil, err
	}
	return s.start(ctx)
}

// isRepairable reports whether the error that has ended a run is damage, or the removal that the member has asked for.
func (n *nodeRun) isRepairable(err error) bool {
	switch {
	case n.config.alone(), errors.Is(err, errHookLeftRunning), errors.Is(err, ErrDiverged), errors.Is(err, ErrReplayDiffers):
		return false
	case errors.Is(err, ErrRemoved):
		record, err := datadir.ReadRepairs(n.layout())
		return err == nil && record.Rebuild != nil
	}
	return errors.Is(err, disk.ErrDamaged)
}

// repair returns nil if another start may get further. Ran says that the damage was met after a start that went well.
func (s *starter) repair(ctx context.Context, cause error, ran bool) error {
	awaits := func(reason string) { s.waiting.Store(new(scrub.Waiting(reason))) }
	awaits("the node has yet to start again")
	s.restarts = append(slices.DeleteFunc(s.restarts, func(t time.Time) bool { return time.Since(t) > restartWindow }), time.Now())
	var err error
	switch ofStreams := errors.Is(cause, streamstore.ErrDamaged); {
	case ctx.Err() != nil:
		err = ctx.Err()
	case len(s.restarts) > maxRestarts:
		err = fmt.Errorf("it has started again %d times within %v", maxRestarts, restartWindow)
	case errors.Is(cause, ErrRemoved), errors.Is(cause, disk.ErrLost):
		err = s.askPeers(ctx, cause, awaits, join.Repair.Replace)
	case ofStreams && !ran:
		err = s.askPeers(ctx, cause, awaits, join.Repair.RefetchStreams)
	case ofStreams:
		asking, cancel := context.WithTimeout(ctx, refetchWait)
		defer cancel()
		_ = s.askPeers(asking, cause, awaits, join.Repair.RefetchStreams) // it is in the mark, and the background check tries again
	default:
		// Only a start can tell whether anything is lost, and it mends much by itself.
		s.config.Logger.Warn("the node has met damage in its files, and starts again to repair it", "error", cause)
	}
	if err != nil {
		return s.unrepaired(cause, err)
	}
	return nil
}

func (s *starter) unrepaired(cause, reason error) error {
	return s.config.advise(fmt.Errorf("%w\nthe node has not repaired itself from the other members, since %w", cause, reason))
}

// askPeers holds the directory meanwhile, and shows in the mark and on the HTTP port as a node that is starting.
func (s *starter) askPeers(ctx context.Context, cause error, awaits func(string), ask func(join.Repair, context.Context) error) error {
	n := s.newRun(ctx)
	options := n.joinOptions()
	dir, err := datadir.OpenDamaged(options.Dir)
	if err != nil {
		n.monitor.NoteRefusal(s.unrepaired(cause, err))
		return err
	}
	n.monitor.Begin(dir.Identity.ClusterID())
	err = ask(join.Repair{Options: options, Dir: dir, Cause: cause, Awaits: awaits}, ctx)
	n.monitor.Withdraw()
	if err != nil {
		n.monitor.End(s.unrepaired(cause, err))
	} else {
		n.monitor.End(nil)
	}
	return errors.Join(err, dir.Close())
}

// releaseDamaged removes the files that a repair has kept, a little before the disk would be low. It reports whether
// any are left. The default retention fits the streams into the free space, so the old streams go sooner: before they
// would have the new ones trimmed.
func (n *nodeRun) releaseDamaged() bool {
	forStreams := int64(streamsMargin)
	if n.streams != nil {
		forStreams += n.streams.DiskBytes()
	}
	return datadir.ReleaseDamaged(n.layout(), n.config.MinFreeBytes+n.config.MinFreeBytes/4, forStreams, n.config.Logger)
}

// startScrubber has the node check its own files, and give up those that it has kept when it needs their space.
func (n *nodeRun) startScrubber() {
	p, f := n.path, &n.features
	f.scrubber = &scrub.Scrubber{
		Dir: n.dir, Log: n.log, Images: n.images, Streams: n.streams, HandOver: f.handover.GiveWay, AskRepair: p.replica.Members.AskRepair,
		TakeImage: func() { p.module.Parts().Snapshots.Do((*core.Snapshots).TakeOwn) }, Logger: n.config.Logger, Rest: n.env.ScrubRest,
		IsBeingReplaced: p.replica.Members.IsBeingReplaced, Health: p.module.Parts().Health,
	}
	p.run(f.scrubber.Run)
	p.running.Go(func() {
		for left := true; left; {
			left = dial.Pause(p.ctx, releaseInterval) && n.releaseDamaged()
		}
	})
}

// serveRepairs answers the members that have found their files damaged.
func (n *nodeRun) serveRepairs() {
	p := n.path
	repairs := changes.NewRepairs(n.features.changes, p.replica.Members.RecordOf)
	p.replica.Members.ServeRepairs(repairs.Answer)
	p.running.Go(func() { repairs.Run(p.ctx) })
}
