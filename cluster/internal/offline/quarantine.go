package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/consensus"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
)

// QuarantineRequest is for Quarantine.
type QuarantineRequest struct {
	Nodes   []datadir.Options
	Client  client.Config
	Reason  string
	Confirm func(lockstep.Poison) error
}

// Quarantine has stopped members skip the call of a hook in which they panicked, unless any member has applied it.
func Quarantine(ctx context.Context, request QuarantineRequest) (poison lockstep.Poison, err error) {
	var dirs []*datadir.Dir
	defer func() {
		for _, d := range dirs {
			err = errors.Join(err, d.Close())
		}
	}()
	for _, node := range request.Nodes {
		d, err := openExisting(node)
		if err != nil {
			return lockstep.Poison{}, err
		}
		dirs = append(dirs, d)
		if d.Identity.Incarnation != dirs[0].Identity.Incarnation {
			return lockstep.Poison{}, fmt.Errorf("%s and %s belong to different clusters", dirs[0].Layout.Root, d.Layout.Root)
		}
	}
	if poison, err = commonPoison(dirs); err != nil {
		return lockstep.Poison{}, err
	}
	poison.Reason, poison.Time = request.Reason, time.Now().UTC()
	request.Client.Cluster = cmp.Or(request.Client.Cluster, request.Nodes[0].Cluster)
	skipped, err := askMembers(ctx, dirs[0].KnownMembers(), request.Client, poison)
	if err != nil {
		return poison, err
	}
	pending := slices.DeleteFunc(slices.Clone(dirs), func(d *datadir.Dir) bool {
		return slices.ContainsFunc(d.Records().Quarantine(), poison.Same)
	})
	for _, d := range pending {
		if err := checkNotApplied(d, poison, skipped || len(pending) < len(dirs)); err != nil {
			return poison, err
		}
	}
	if request.Confirm != nil {
		if err := request.Confirm(poison); err != nil {
			return poison, err
		}
	}
	for _, d := range pending {
		if err := skip(d.Records(), poison); err != nil {
			return poison, err
		}
	}
	return poison, nil
}

// openExisting does not format an empty directory, as datadir.Open would for a cluster of one.
func openExisting(o datadir.Options) (*datadir.Dir, error) {
	if !o.Layout.Holds(datadir.StoreDir) {
		return nil, fmt.Errorf("%s is no node's data directory: its store is missing or empty: %w", o.Layout.Root, fs.ErrNotExist)
	}
	return datadir.Open(o)
}

// skip adds the call to a member's list. If it is an activation, older builds may start again.
func skip(records datadir.Records, poison lockstep.Poison) error {
	if err := records.SetQuarantine(append(records.Quarantine(), poison)); err != nil || poison.Hook != batch.HookAppVersion {
		return err
	}
	return records.ForgetAppVersion()
}

// commonPoison needs one of the members to have stopped in a call, and none in another.
func commonPoison(dirs []*datadir.Dir) (poison lockstep.Poison, err error) {
	for _, d := range dirs {
		own, err := d.Records().Poison()
		if err != nil {
			return lockstep.Poison{}, err
		}
		switch {
		case own.Position == 0:
		case poison.Position != 0 && !own.Same(poison):
			return lockstep.Poison{}, fmt.Errorf("the members have stopped in different calls, at positions %d and %d, so the service is not deterministic",
				poison.Position, own.Position)
		default:
			poison = own
		}
	}
	if poison.Position == 0 {
		return lockstep.Poison{}, errors.New("there is nothing to quarantine: no given member's last run ended with a panic in a hook that changes state")
	}
	return poison, nil
}

// askMembers reports whether any member skips the call already. One that answers with a refusal is up, and
// may have applied it.
func askMembers(ctx context.Context, members []datadir.Member, with client.Config, poison lockstep.Poison) (skipped bool, err error) {
	with.Lookup.Source, with.CacheFile = "list", ""
	for _, m := range members {
		with.Addresses = []string{m.ClientAddress}
		status, err := client.Status(ctx, with)
		if errors.Is(err, client.ErrRefused) || errors.Is(err, client.ErrUntrusted) || (err != nil && !errors.Is(err, client.ErrUnavailable)) {
			return false, fmt.Errorf("cannot ask member %d whether it has applied the entry; give a client's config that it accepts: %w", m.ID, err)
		}
		for _, s := range status.Members {
			if slices.ContainsFunc(s.Quarantine, func(q lockstep.Poison) bool { return batch.Covers(q, poison) }) {
				skipped = true
			} else if s.AppliedPosition >= poison.Position {
				return false, fmt.Errorf("member %d has applied the %s, so it cannot be skipped; run that member's build on the others", s.ID, entryOf(poison))
			}
		}
	}
	return skipped, ctx.Err()
}

func entryOf(poison lockstep.Poison) string {
	if poison.Message != 0 {
		return fmt.Sprintf("message at position %d", poison.Position)
	}
	return fmt.Sprintf("entry at position %d", poison.Position)
}

// checkNotApplied catches a new build that panics, in its replay, where clients have seen the old one go on.
// Once the call is skipped elsewhere, only this member's own votes show that.
func checkNotApplied(d *datadir.Dir, poison lockstep.Poison, skipped bool) (err error) {
	const step = ", so it cannot be skipped; run the build that applied it"
	own, err := consensus.ReadVotes(d.Layout.FS, d.Layout.InStore(datadir.VotesFile))
	switch {
	case err != nil:
		return err
	case own.Votes.Last >= poison.Position:
		return fmt.Errorf("member %d has applied the %s in an earlier run"+step, d.Identity.Member, entryOf(poison))
	case skipped:
		return nil
	}
	entries, err := d.OpenLog()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, entries.Close()) }()
	recorded, err := consensus.LastRecord(entries, poison.Position, 1)
	if err == nil && recorded.Last >= poison.Position {
		return fmt.Errorf("the log in %s shows that a majority has applied the %s"+step, d.Layout.Root, entryOf(poison))
	}
	return err
}
