package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/datadir"
	"github.com/lockstep-rsm/lockstep/consensus"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/service"
)

const (
	poisonKey     = datadir.PoisonKey
	quarantineKey = datadir.QuarantineKey
)

// Poison names a call of a hook that made the service panic: by its Position, and the Session and Message number of a
// message, or else the Hook and its Subject. It has the text of the Panic. Once it is quarantined, it also has the
// operator's Reason and the Time. Its methods Call and Effect say in words what is skipped, and what that does.
type Poison = batch.Quarantine

// QuarantineRequest is for Quarantine.
type QuarantineRequest struct {
	// Nodes are stopped members whose directories are on this machine.
	Nodes []Config
	// Client has the credentials with which to ask the other members, if the cluster needs any.
	Client client.Config
	Reason string
	// Confirm, if set, is asked last. Nothing is changed if it returns an error.
	Confirm func(Poison) error
}

// Quarantine has members skip the call of a hook that has stopped them, from their next start on. Every member that
// stops there needs this. A session whose message, open, disconnect or resume is skipped is closed, with the cause Quarantined.
//
// It refuses if a member that can be reached has applied the entry, or if a given member's files show that one had.
func Quarantine(ctx context.Context, request QuarantineRequest) (poison Poison, err error) {
	var dirs []*directory
	defer func() {
		for _, d := range dirs {
			err = errors.Join(err, d.store.Close())
		}
	}()
	for _, config := range request.Nodes {
		d, err := openStopped(ctx, config.withDefaults())
		if err != nil {
			return Poison{}, err
		}
		if dirs = append(dirs, d); d.identity.Incarnation != dirs[0].identity.Incarnation {
			return Poison{}, fmt.Errorf("%s and %s belong to different clusters", dirs[0].config.Dir, d.config.Dir)
		}
	}
	if poison, err = commonPoison(dirs); err != nil {
		return Poison{}, err
	}
	skipped, err := dirs[0].askMembers(ctx, request.Client, poison)
	for _, d := range dirs {
		skipped = skipped || slices.ContainsFunc(d.quarantine(), poison.Same)
	}
	for _, d := range dirs {
		if err == nil && !slices.ContainsFunc(d.quarantine(), poison.Same) {
			err = d.checkNotApplied(poison, skipped)
		}
	}
	if poison.Reason, poison.Time = request.Reason, time.Now().UTC(); err == nil && request.Confirm != nil {
		err = request.Confirm(poison)
	}
	for _, d := range dirs {
		if list := d.quarantine(); err == nil && !slices.ContainsFunc(list, poison.Same) {
			err = errors.Join(d.store.Put(quarantineKey, append(list, poison)), d.forgetAppVersion(poison))
		}
	}
	return poison, err
}

func openStopped(ctx context.Context, config Config) (*directory, error) {
	env := environment.From(ctx)
	if err := config.validate(); err != nil {
		return nil, err
	}
	if _, err := env.FS.Stat(env.FS.PathJoin(config.Dir, storeDir)); err != nil {
		return nil, fmt.Errorf("%s is no node's data directory: %w", config.Dir, err)
	}
	return openDirectory(config, env)
}

// commonPoison needs one of the members to have stopped in a call, and none in another.
func commonPoison(dirs []*directory) (poison Poison, err error) {
	for _, d := range dirs {
		var own Poison
		if _, err := d.store.Get(poisonKey, &own); err != nil {
			return Poison{}, err
		}
		switch {
		case own.Position == 0:
		case poison.Position != 0 && !own.Same(poison):
			return Poison{}, fmt.Errorf("the members have stopped in different calls, at positions %d and %d, so the service is not deterministic",
				poison.Position, own.Position)
		default:
			poison = own
		}
	}
	if poison.Position == 0 {
		return Poison{}, errors.New("there is nothing to quarantine: no given member's last run ended with a panic in a hook that changes state")
	}
	return poison, nil
}

// askMembers reports whether any member skips the call already. One that answers with a refusal is up, and
// may have applied it.
func (d *directory) askMembers(ctx context.Context, with client.Config, poison Poison) (skipped bool, err error) {
	with.Cluster, with.Lookup.Source, with.CacheFile = cmp.Or(with.Cluster, d.config.Cluster), "list", ""
	for _, m := range d.knownMembers() {
		with.Addresses = []string{m.ClientAddress}
		status, err := client.Status(ctx, with)
		if errors.Is(err, client.ErrRefused) || errors.Is(err, client.ErrUntrusted) || (err != nil && !errors.Is(err, client.ErrUnavailable)) {
			return false, fmt.Errorf("cannot ask member %d whether it has applied the entry; give a client's config that it accepts: %w", m.ID, err)
		}
		for _, s := range status.Members {
			if slices.ContainsFunc(s.Quarantine, func(q Poison) bool { return q.Covers(poison) }) {
				skipped = true
			} else if s.AppliedPosition >= poison.Position {
				return false, fmt.Errorf("member %d has applied the %s, so it cannot be skipped; run that member's build on the others", s.ID, entryOf(poison))
			}
		}
	}
	return skipped, ctx.Err()
}

func entryOf(poison Poison) string {
	if poison.Message != 0 {
		return fmt.Sprintf("message at position %d", poison.Position)
	}
	return fmt.Sprintf("entry at position %d", poison.Position)
}

// checkNotApplied catches a new build that panics, in its replay, where clients have seen the old one go on.
// Once the call is skipped elsewhere, only this member's own votes show that.
func (d *directory) checkNotApplied(poison Poison, skipped bool) (err error) {
	const step = ", so it cannot be skipped; run the build that applied it"
	own, err := consensus.ReadVotes(d.env.FS, d.inStore(datadir.VotesFile))
	switch {
	case err != nil:
		return err
	case own.Votes.Last >= poison.Position:
		return fmt.Errorf("member %d has applied the %s in an earlier run"+step, d.identity.Member, entryOf(poison))
	case skipped:
		return nil
	}
	entries, err := d.openLog()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, entries.Close()) }()
	recorded, err := consensus.LastRecord(entries, poison.Position, 1)
	if err == nil && recorded.Last >= poison.Position {
		return fmt.Errorf("the log in %s shows that a majority has applied the %s"+step, d.config.Dir, entryOf(poison))
	}
	return err
}

// forgetAppVersion lets older builds start again if an activation is skipped. The next replay notes the version in force.
func (d *directory) forgetAppVersion(poison Poison) error {
	if poison.Hook != batch.HookAppVersion {
		return nil
	}
	return d.store.Put(appVersionKey, 1)
}

func (d *directory) quarantine() (list []Poison) {
	_, _ = d.store.Get(quarantineKey, &list) // the store has verified what Quarantine wrote
	return list
}

// forgetPoison comes before each run, which may get past the call.
func (d *directory) forgetPoison() error {
	var last Poison
	if _, err := d.store.Get(poisonKey, &last); err != nil || last.Position == 0 {
		return err
	}
	return d.store.Put(poisonKey, Poison{})
}

// notePoison passes on any other error unchanged.
func (d *directory) notePoison(err error) error {
	p, ok := errors.AsType[*service.PanicError](err)
	if !ok || p.Hook == "" {
		return err
	}
	poison := Poison{Position: p.Position, Session: p.Session, Message: p.Message, Panic: fmt.Sprintf("%.200s", p.Value)}
	if p.Message == 0 {
		poison.Hook, poison.Index, poison.Subject = p.Hook, p.Index, p.Subject
	}
	if p.Hook == batch.HookTerm {
		poison.AppVersion = p.AppVersion
	}
	return errors.Join(fmt.Errorf("%w\nnext step: every replica stops there. Start a build that handles it, "+
		"or have each member skip it with \"lockstep quarantine\"", err), d.store.Put(poisonKey, poison))
}
