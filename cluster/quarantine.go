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
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/service"
)

const (
	// poisonKey holds the message at which the node's last run panicked, and quarantineKey those that it skips.
	poisonKey     = "poison"
	quarantineKey = datadir.QuarantineKey
	// appliedKey holds the furthest position that the service had applied at any stop.
	appliedKey = "applied"
)

// Poison names a message that made the service panic, by its Position, Session and Message number, with the
// text of the Panic. Once it is quarantined, it also has the operator's Reason and the Time.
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

// Quarantine has members skip the message that has stopped them, from their next start on. Its session is
// closed at that point with the cause Quarantined. Every member that stops at the message needs this.
//
// It refuses if a member that can be reached has applied the message, or if a given member's files show that one had.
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
			err = cmp.Or(d.checkNoReport(poison, skipped), d.checkStoppedBefore(poison))
		}
	}
	if poison.Reason, poison.Time = request.Reason, time.Now().UTC(); err == nil && request.Confirm != nil {
		err = request.Confirm(poison)
	}
	for _, d := range dirs {
		if list := d.quarantine(); err == nil && !slices.ContainsFunc(list, poison.Same) {
			err = d.store.Put(quarantineKey, append(list, poison))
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

// commonPoison needs one of the members to have stopped at a message, and none at another.
func commonPoison(dirs []*directory) (poison Poison, err error) {
	for _, d := range dirs {
		var own Poison
		if _, err := d.store.Get(poisonKey, &own); err != nil {
			return Poison{}, err
		}
		switch {
		case own.Message == 0:
		case poison.Message != 0 && !own.Same(poison):
			return Poison{}, fmt.Errorf("the members have stopped at different messages, at positions %d and %d, so the service is not deterministic",
				poison.Position, own.Position)
		default:
			poison = own
		}
	}
	if poison.Message == 0 {
		return Poison{}, errors.New("there is nothing to quarantine: no given member's last run ended with a panic in OnSessionMessage")
	}
	return poison, nil
}

// askMembers reports whether any member skips the message already. One that answers with a refusal is up, and
// may have applied it.
func (d *directory) askMembers(ctx context.Context, with client.Config, poison Poison) (skipped bool, err error) {
	with.Cluster, with.Lookup.Source, with.CacheFile = cmp.Or(with.Cluster, d.config.Cluster), "list", ""
	for _, m := range d.knownMembers() {
		with.Addresses = []string{m.ClientAddress}
		status, err := client.Status(ctx, with)
		if errors.Is(err, client.ErrRefused) || errors.Is(err, client.ErrUntrusted) || (err != nil && !errors.Is(err, client.ErrUnavailable)) {
			return false, fmt.Errorf("cannot ask member %d whether it has applied the message; give a client's config that it accepts: %w", m.ID, err)
		}
		for _, s := range status.Members {
			if slices.ContainsFunc(s.Quarantine, poison.Same) {
				skipped = true
			} else if s.AppliedPosition >= poison.Position {
				return false, fmt.Errorf("member %d has applied the message at position %d, so it cannot be skipped; run that member's build on the others",
					s.ID, poison.Position)
			}
		}
	}
	return skipped, ctx.Err()
}

// checkNoReport catches a new build that panics, in its replay, at a message that clients have seen applied.
// Once it is skipped elsewhere, only this member's own reports show that.
func (d *directory) checkNoReport(poison Poison, skipped bool) (err error) {
	entries, err := d.openLog()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, entries.Close()) }()
	first, last := entries.Range()
	entries.Commit(last) // for this reader alone: a report is true whether or not it was committed
	reader := engine.NewReader(entries)
	for position := max(first, poison.Position); position <= last; position++ {
		entry, _, err := reader.Read(position)
		if err != nil {
			return err
		}
		report, err := batch.DecodeReport(entry.Data)
		if err == nil && report.Position >= poison.Position && (!skipped || report.Member == d.identity.Member) {
			return fmt.Errorf("the log in %s shows that member %d has applied the message at position %d, so it cannot be skipped; run the build that applied it",
				d.config.Dir, report.Member, poison.Position)
		}
	}
	return nil
}

// checkStoppedBefore covers what was applied after the last report.
func (d *directory) checkStoppedBefore(poison Poison) error {
	var applied client.Position
	if _, err := d.store.Get(appliedKey, &applied); err != nil || applied < poison.Position {
		return err
	}
	return fmt.Errorf("member %d has applied the message at position %d in an earlier run, so it cannot be skipped; run the build that applied it",
		d.identity.Member, poison.Position)
}

func (d *directory) noteApplied(applied client.Position) {
	var noted client.Position
	if _, err := d.store.Get(appliedKey, &noted); err == nil && applied > noted {
		_ = d.store.Put(appliedKey, applied) // a disk that has failed is already the node's error
	}
}

func (d *directory) quarantine() (list []Poison) {
	_, _ = d.store.Get(quarantineKey, &list) // the store has verified what Quarantine wrote
	return list
}

// forgetPoison comes before each run, which may get past the message.
func (d *directory) forgetPoison() error {
	var last Poison
	if _, err := d.store.Get(poisonKey, &last); err != nil || last.Message == 0 {
		return err
	}
	return d.store.Put(poisonKey, Poison{})
}

// notePoison passes on any other error unchanged.
func (d *directory) notePoison(err error) error {
	p, ok := errors.AsType[*service.PanicError](err)
	if !ok || p.Message == 0 {
		return err
	}
	poison := Poison{Position: p.Position, Session: p.Session, Message: p.Message, Panic: fmt.Sprintf("%.200s", p.Value)}
	return errors.Join(fmt.Errorf("%w\nnext step: every replica stops at this message. Start a build that handles it, "+
		"or have each member skip it with \"lockstep quarantine\"", err), d.store.Put(poisonKey, poison))
}
