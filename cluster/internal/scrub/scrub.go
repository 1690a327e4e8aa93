// Package scrub reads a running node's files slowly, to find rot before the bytes are needed, and mends what it finds.
//
// The node's memory is still sound then, so most damage is mended from that: the store is written again, and a new image
// takes the place of a bad one or of a bad part of the log. Only the rest needs the other members. The node goes on
// serving until the leader has agreed to that, so two members that find rot at once cannot both step out.
package scrub

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const (
	// bytesPerSecond bounds the reading. A read counts as leastReadBytes at least, which bounds the number of reads too.
	bytesPerSecond = 8 << 20
	leastReadBytes = 64 << 10
	// After a pass comes defaultRest, or if no repair waits, restFactor times as long as it took to read. A rest also
	// comes before the first, which leaves the disk to a node that catches up.
	defaultRest = 30 * time.Second
	restFactor  = 9
	// imageWait is how long a new image has to take the place of a damaged part of the log. The first may fall short,
	// since the service may not yet have applied all of that part.
	imageWait, imagePoll = 20 * time.Second, 200 * time.Millisecond
	imageAttempts        = 3
)

// Scrubber checks the files of one run of a node.
type Scrubber struct {
	Dir     *datadir.Dir
	Log     *log.Log
	Images  *snapshot.Store
	Streams *streamstore.Store
	// Health is told of damage to the log or the streams until that is repaired.
	Health core.Guarded[core.Health]
	// HandOver gives up the lead, if this member has it and another can take it.
	HandOver func(ctx context.Context, why string)
	// TakeImage has this member's service write an image, and does not wait for that.
	TakeImage func()
	AskRepair func(context.Context, members.RepairStep) members.RepairAnswer
	// IsBeingReplaced reports whether this member has an open invitation, or its replica has been removed.
	IsBeingReplaced func() bool
	Logger          *slog.Logger
	// Rest is the least time before each pass, or 0 for the default.
	Rest time.Duration

	// reading is how long the present pass has paused for its reads.
	reading time.Duration
	// hasProblem says that the present pass has left damage unrepaired.
	hasProblem bool
	// damage is what Health was last told.
	damage string
	// streamsDamaged is set before the leader is asked, and lasts until a pass has read all the streams' tables.
	streamsDamaged atomic.Bool
}

// StreamsDamaged reports whether rot has been found in the streams. Any goroutine may call it.
func (s *Scrubber) StreamsDamaged() bool { return s.streamsDamaged.Load() }

// Run returns nil when the context ends, or a streamstore.ErrDamaged once the node is to stop and fetch its streams.
func (s *Scrubber) Run(ctx context.Context) error {
	files := disk.Scanning(s.Dir.Layout.FS, func(bytes int) error {
		pause := time.Duration(max(bytes, leastReadBytes)) * time.Second / bytesPerSecond
		s.reading += pause
		dial.Pause(ctx, pause)
		return ctx.Err()
	})
	leastRest := cmp.Or(s.Rest, defaultRest)
	for rest := leastRest; dial.Pause(ctx, rest); {
		s.reading, s.hasProblem = 0, false
		s.noteUnread(ctx, s.Dir.Store.Check(files, s.Logger, datadir.AcksFile, datadir.VotesFile, datadir.LinesFile))
		s.checkImages(ctx, files)
		rot, err := s.Log.Check(files)
		s.noteUnread(ctx, err)
		switch {
		case rot != nil && !s.coverLog(ctx, rot):
			s.hasProblem = true // even if it is granted, until the leader has removed this member
			if err := s.askForReplacement(ctx, rot.Err); err != nil {
				s.noteWait(ctx, rot.Err, err)
			}
		case err == nil && ctx.Err() == nil:
			s.cancelRebuild()
		}
		if !s.hasProblem && !s.StreamsDamaged() {
			s.setDamage("") // the streams may take hours
		}
		switch err := s.Streams.Check(files); {
		case err == nil:
			s.streamsDamaged.Store(false)
		case errors.Is(err, streamstore.ErrDamaged):
			s.streamsDamaged.Store(true)
			if s.mayRefetchStreams(ctx, err) {
				return err
			}
		default:
			s.noteUnread(ctx, err)
		}
		rest = leastRest
		if !s.hasProblem {
			s.setDamage("")
			rest = max(leastRest, restFactor*s.reading)
		}
	}
	return nil
}

func (s *Scrubber) setDamage(text string) {
	s.damage = text
	s.Health.Do(func(h *core.Health) { h.SetDamage(text) })
}

// giveWay comes before a repair. It also keeps the lead from coming back meanwhile.
func (s *Scrubber) giveWay(ctx context.Context, why string) {
	s.setDamage(cmp.Or(s.damage, core.Damaged.String()))
	s.HandOver(ctx, why)
}

// noteUnread takes an error of reading, or nil. That is no damage, and stops the node only if it needs the file.
func (s *Scrubber) noteUnread(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		s.Logger.Warn("the background check cannot read a file", "error", err)
	}
}

func (s *Scrubber) checkImages(ctx context.Context, files vfs.FS) {
	for _, image := range s.Images.List() {
		sound, err := s.Images.Check(files, image)
		s.noteUnread(ctx, err)
		if !sound && err == nil && s.Images.Newest().Position < image.Position {
			s.HandOver(ctx, "its newest image is damaged")
			s.TakeImage()
		}
	}
}

// coverLog reports whether an image covers the damage, or the context has ended.
func (s *Scrubber) coverLog(ctx context.Context, rot *log.Rot) bool {
	needed := func() bool { return s.Log.Needs(rot, s.Images.Newest().Position) }
	if !needed() {
		s.Logger.Warn("a part of the log is damaged; an image covers it, and it goes at the next trim or start", "error", rot.Err)
		return true
	}
	s.giveWay(ctx, "its log is damaged")
	if !s.Log.IsWriting(rot) {
		s.Logger.Warn("a part of the log is damaged, so this member takes an image to cover it", "error", rot.Err)
		for range imageAttempts {
			s.TakeImage()
			for deadline := time.Now().Add(imageWait); time.Now().Before(deadline); {
				if !dial.Pause(ctx, imagePoll) || !needed() {
					return true
				}
			}
		}
	}
	return false
}

// cancelRebuild withdraws a request that has come to nothing and is no longer needed. Left in place, it would have this
// node take the invitation of an operator's later replacement, which may be meant for another host.
func (s *Scrubber) cancelRebuild() {
	if s.IsBeingReplaced() {
		return
	}
	if err := datadir.CancelRebuild(s.Dir.Layout); err != nil {
		s.Logger.Warn("the background check cannot update the record of repairs", "error", err)
	}
}

// askForReplacement leaves the node running. It stops when the leader removes it, and then finds the stored Rebuild.
func (s *Scrubber) askForReplacement(ctx context.Context, cause error) error {
	record, err := datadir.ReadRepairs(s.Dir.Layout)
	if err != nil {
		return err
	}
	if record.Rebuild == nil {
		number, err := record.Count(time.Now())
		if err != nil {
			return err
		}
		if err := s.ask(ctx, members.CheckReplacement); err != nil {
			return err
		}
		id := s.Dir.Identity
		record.Rebuild = &datadir.Rebuild{Directory: id.Directory, Cause: cause.Error(), Cluster: id.Cluster, Members: s.Dir.KnownMembers()}
		datadir.LogRepair(s.Logger, number, cause)
		if err := record.Save(s.Dir.Layout); err != nil {
			return err
		}
	}
	return s.ask(ctx, members.BeginReplacement)
}

func (s *Scrubber) mayRefetchStreams(ctx context.Context, cause error) bool {
	s.giveWay(ctx, "its streams are damaged")
	record, err := datadir.ReadRepairs(s.Dir.Layout)
	if err == nil {
		_, err = record.Count(time.Now()) // it is stored when the files are moved
	}
	if err == nil {
		err = s.ask(ctx, members.RefetchStreams)
	}
	if err != nil {
		s.noteWait(ctx, cause, err)
	}
	return err == nil
}

func (s *Scrubber) ask(ctx context.Context, step members.RepairStep) error {
	if answer := s.AskRepair(ctx, step); answer.Verdict != members.RepairGranted && answer.Verdict != members.RepairInvited {
		return errors.New(answer.Reason)
	}
	return nil
}

// Waiting is the MemberStatus.Problem of a member whose repair waits.
func Waiting(reason string) string {
	return core.Damaged.String() + ", whose repair waits since " + reason
}

func (s *Scrubber) noteWait(ctx context.Context, cause, reason error) {
	if ctx.Err() == nil {
		s.hasProblem = true
		s.setDamage(Waiting(reason.Error()))
		s.Logger.Error("this member's files are damaged and cannot be repaired yet; it goes on serving, but may not survive a restart", "since", reason, "error", cause)
	}
}
