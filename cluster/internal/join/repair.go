package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// repairPoll is the pause between two requests of a repair that waits.
const repairPoll = 500 * time.Millisecond

// Repair gets a damaged directory ready for a start on which the member fetches its data from the others. It waits
// for them to be a healthy majority, and changes nothing until then. Its errors are worded to follow "since".
type Repair struct {
	Options Options
	Dir     *datadir.Damaged
	// Cause is the damage.
	Cause error
	// Awaits is told what the repair is waiting for.
	Awaits func(reason string)
}

// Replace returns once the leader has removed the damaged replica and invited the member. Open does the rest.
func (r Repair) Replace(ctx context.Context) error {
	o, id := r.Options.Dir, r.Dir.Identity
	record, err := datadir.ReadRepairs(o.Layout)
	if err != nil {
		return err
	}
	step, number := members.BeginReplacement, 0
	if record.Rebuild == nil || record.Rebuild.Directory != id.Directory {
		step = members.CheckReplacement
		if number, err = record.Count(time.Now()); err != nil {
			return err
		}
	}
	return r.ask(ctx, &step, func(cluster string) (done bool, _ error) {
		if step == members.BeginReplacement {
			return false, nil
		}
		step = members.BeginReplacement
		record.Rebuild = &datadir.Rebuild{Directory: id.Directory, Cause: r.Cause.Error(), Cluster: cluster, Members: r.Dir.Known}
		datadir.LogRepair(o.Logger, number, r.Cause)
		return false, record.Save(o.Layout)
	})
}

// RefetchStreams returns once the streams are set aside, or the member has been invited to join again.
func (r Repair) RefetchStreams(ctx context.Context) error {
	record, err := datadir.ReadRepairs(r.Options.Dir.Layout)
	if err != nil {
		return err
	}
	number, err := record.Count(time.Now())
	if err != nil {
		return err
	}
	return r.ask(ctx, new(members.RefetchStreams), func(string) (done bool, _ error) {
		datadir.LogRepair(r.Options.Dir.Logger, number, r.Cause)
		return true, r.Dir.SetStreamsAside(record)
	})
}

// ask repeats a request until the member is invited or refused, or granted says that all is done. That is called with
// the cluster's name each time that the step is granted, and may change the step.
func (r Repair) ask(ctx context.Context, step *members.RepairStep, granted func(cluster string) (done bool, _ error)) error {
	o, id := r.Options, r.Dir.Identity
	if !o.HasSeeds && !knowsOthers(r.Dir.Known, o.Dir) {
		return errors.New("it knows of no other member")
	}
	keys, err := o.LoadKeys()
	if err != nil {
		return err
	}
	q := &inquiry{options: o, identity: id, known: r.Dir.Known}
	seeds := o.Seeds(ids.Cluster{Name: q.clusterName(), Incarnation: id.Incarnation}, keys)
	defer seeds.Source.Close()
	var remindedAt time.Time
	begun, everGranted := time.Now(), false
	for reason := "it was interrupted"; ; {
		contacts, _ := q.contacts(ctx, seeds) // without any, no leader answers
		network := transport.New(transport.Config{
			Cluster: ids.Cluster{Name: q.clusterName(), Incarnation: id.Incarnation}, Member: o.Dir.Member, Joined: id.Joined,
			Dial: o.DialPeer, Keys: keys, Logger: o.Dir.Logger,
		})
		request, pause := r.Dir.Request, repairPoll
		request.Step = *step
		answer := members.AskRepair(ctx, network, contacts, request)
		network.Cut()
		switch answer.Verdict {
		case members.RepairInvited:
			return nil
		case members.RepairOfCopy:
			return errors.Join(errors.New(answer.Reason), bar(o.Dir.Layout, answer.Reason))
		case members.RepairRefused:
			return errors.Join(errors.New(answer.Reason), datadir.CancelRebuild(o.Dir.Layout))
		case members.RepairWaits:
			// The store may be out of date, so the others have been asked first.
			if r.Dir.Indispensable && !everGranted && ctx.Err() == nil {
				return errors.New("it is one of at most two voters, so the others can be no majority without it")
			}
		case members.RepairGranted:
			if !everGranted {
				begun, everGranted = time.Now(), true
			}
			if done, err := granted(q.clusterName()); done || err != nil {
				return err
			}
			answer.Reason, pause = "the leader has yet to remove the damaged replica", invitationPoll
			remindedAt = cmp.Or(remindedAt, time.Now())
		}
		if ctx.Err() == nil {
			reason = answer.Reason
			r.Awaits(reason)
		}
		if err := o.checkRepairWait(begun, reason); err != nil {
			return err
		}
		if ctx.Err() == nil && time.Since(remindedAt) > invitationReminder {
			if err := o.Waiting(q.clusterName()); err != nil {
				return err
			}
			remindedAt = time.Now()
			o.Dir.Logger.Warn("this member's files are damaged, and their repair waits", "since", reason, "error", r.Cause)
			seeds.Source.Refresh()
		}
		if !dial.Pause(ctx, pause) {
			return fmt.Errorf("%s (%w); the next start tries again", reason, ctx.Err())
		}
	}
}

func knowsOthers(known []datadir.Member, o datadir.Options) bool {
	for _, m := range known {
		if m.ID != o.Member && m.PeerAddress != "" {
			return true
		}
	}
	return false
}

// bar keeps a copy from asking again, perhaps at a moment when the real member is down for a restart.
func bar(l datadir.Layout, reason string) error {
	record, err := datadir.ReadRepairs(l)
	if err != nil {
		return err
	}
	record.Barred, record.Rebuild = reason, nil
	return record.Save(l)
}
