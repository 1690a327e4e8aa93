package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/datadir"
	"github.com/lockstep-rsm/lockstep/cluster/locator"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/gossip"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// inquiryTimeout is the most that peers which do not answer can hold up a start.
	inquiryTimeout = time.Second
	// A node that waits for an invitation asks every invitationPoll, and says so every invitationReminder.
	invitationPoll, invitationReminder = 200 * time.Millisecond, 30 * time.Second
	// replacementWait is how long a node waits for the leader to remove its directory, once that has been asked for;
	// and, if it has no directory to start on, for peers that are slow.
	replacementWait = 10 * time.Second
)

// ErrRemoved matches the error of a node that has stopped, or refuses to start, because its member has been
// removed or is being replaced.
var ErrRemoved = engine.ErrRemoved

var errUnformatted = errors.New("is not formatted")

// openOrJoin opens a node's directory, or makes it a new one if the cluster has invited the member.
//
// It sets aside only what can never be used again: a directory whose replica has been removed, which is for good
// and so true even if a member that lags says it; one that has lost its identity; and one that was formatted and
// has never taken part. An answer that is out of date can therefore cost no more than a wait.
// The new directory votes only once the leader has added and promoted it.
func openOrJoin(ctx context.Context, config Config, env environment.Environment, waiting func(*directory) error) (*directory, error) {
	d, err := openDirectory(config, env)
	switch {
	case config.alone():
		return d, err
	case err != nil && !errors.Is(err, errUnformatted) && !errors.Is(err, disk.ErrLost):
		return nil, err
	case err != nil:
		d = &directory{config: config, env: env}
	}
	invited, askErr := d.awaitInvitation(ctx, errors.Is(err, errUnformatted), waiting)
	if invited == nil && askErr == nil {
		return d, err
	}
	if err == nil {
		askErr = errors.Join(askErr, d.store.Close())
	}
	if askErr != nil {
		return nil, errors.Join(err, askErr)
	}
	if !errors.Is(err, errUnformatted) || d.hasLeftovers() {
		if err := d.setAside(); err != nil {
			return nil, err
		}
	}
	config.Cluster = d.clusterName()
	return formatJoiner(config, env, *invited, d.seeded)
}

// awaitInvitation returns nil if the directory is to be used as it is. One that is empty waits to be invited, but
// only if there is a cluster to do that, and calls waiting when it finds that it must.
func (d *directory) awaitInvitation(ctx context.Context, empty bool, waiting func(*directory) error) (*engine.Standing, error) {
	c := d.config
	keys, err := pki.Load(c.TLS, pki.MemberIdentity(c.Cluster, c.ID), c.Logger)
	if err != nil {
		return nil, err
	}
	self := transport.Config{
		Cluster: ids.Cluster{Incarnation: d.identity.Incarnation}, Member: c.ID, Joined: d.identity.Joined,
		Dial: d.dialPeer, Keys: keys, Logger: c.Logger,
	}
	seeds, blank := d.seeds(keys), d.isBlank()
	defer seeds.Source.Close()
	if blank {
		self.Cluster.Incarnation, seeds.Line.Cluster.Incarnation = 0, 0
	}
	var remindedAt, missedAt time.Time
	var latest ids.Incarnation
	for begun := time.Now(); ; {
		contacts, seedErr := d.contacts(ctx, seeds)
		self.Cluster.Name = d.clusterName()
		asking, cancel := context.WithTimeout(ctx, inquiryTimeout)
		s, answered := engine.Inquire(asking, self, contacts)
		slow := !answered && asking.Err() != nil
		cancel()
		if latest = max(latest, s.History); blank && s.History < latest {
			s = engine.Standing{} // only members from before a restore have answered this time
		}
		switch d.found = s.Addresses; {
		case s.Invitation != 0 && (s.Removed || blank):
			return &s, nil
		case (s.Invitation.Replaces(self.Replica()) || (slow && !d.formatted)) && time.Since(begun) < replacementWait:
		case !empty:
			return nil, ctx.Err()
		case !answered && len(c.Members) == 0 && c.hasSeeds() && !errors.Is(seedErr, locator.ErrRefused):
			// This node can be no founder, so there is nothing for it to do but wait.
			if time.Since(missedAt) > invitationReminder {
				if err := waiting(d); err != nil {
					return nil, err
				}
				missedAt = time.Now()
				c.Logger.Warn("the data directory is empty, and no seed answers or leads to a member that does, so this node waits", "error", fmt.Sprint(seedErr))
			}
			seeds.Source.Refresh()
		case !answered && remindedAt.IsZero():
			return nil, cmp.Or(ctx.Err(), seedErr)
		case time.Since(remindedAt) > invitationReminder:
			if err := waiting(d); err != nil {
				return nil, err
			}
			remindedAt = time.Now()
			c.Logger.Warn(fmt.Sprintf(`the data directory is empty, and the cluster runs, so this node waits for "lockstep member add %d" `+
				`or "lockstep member replace %[1]d"; if it should have its data, check that its disk is mounted`, c.ID), "dir", c.Dir)
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for an invitation: %w", ctx.Err())
		case <-time.After(invitationPoll):
		}
	}
}

// isBlank is also true of a new member's directory that was formatted by mistake, and so has nobody's incarnation.
func (d *directory) isBlank() bool {
	if !d.formatted {
		return true
	}
	confirmed, err := engine.IsConfirmed(d.store)
	return err == nil && !confirmed && d.identity.Joined == 0 && d.identity.Inherited == 0
}

// knownMembers is those of the config, followed by those that the node had heard of when it last ran.
func (d *directory) knownMembers() []Member {
	members := slices.Clone(d.config.Members)
	if d.formatted {
		stored, _ := gossip.Stored(d.store) // the store has verified what the node wrote
		for _, a := range stored {
			if m := (Member{ID: a.ID, ClientAddress: a.Client, PeerAddress: a.Peer}); !slices.Contains(members, m) {
				members = append(members, m)
			}
		}
	}
	return members
}

// contacts is every address at which a node that has not started may find a member, since any of the config, the store
// and the seeds may be the one that is out of date. The error is about the seeds.
func (d *directory) contacts(ctx context.Context, seeds locator.Seeds) (contacts []engine.Contact, err error) {
	c := d.config
	add := func(id MemberID, address string) {
		if contact := (engine.Contact{Member: id, Address: address}); id != c.ID && address != "" && !slices.Contains(contacts, contact) {
			contacts = append(contacts, contact)
		}
	}
	for _, m := range d.knownMembers() {
		add(m.ID, m.PeerAddress)
	}
	if c.hasSeeds() {
		ctx, cancel := context.WithTimeout(ctx, inquiryTimeout)
		defer cancel()
		var answers []wire.PeerLocation
		if answers, err = seeds.Locate(ctx); len(answers) > 0 {
			d.seeded = &answers[0]
		}
		for _, answer := range answers {
			for _, peer := range answer.Peers {
				add(peer.ID, peer.Peer)
			}
		}
	}
	return contacts, err
}

// clusterName is empty for a new node whose config has none, until a seed has answered.
func (d *directory) clusterName() string {
	if name := cmp.Or(d.identity.Cluster, d.config.Cluster); name != "" || d.seeded == nil {
		return name
	}
	return d.seeded.View.Cluster
}

// hasLeftovers is for a directory without an identity. Its log or its streams may be on a disk that has outlived the
// rest, or be what a crash has kept setAside from moving. The log would stop the format, and the events, which may be
// those of a replica that had diverged, would be served. A whole directory that was mounted during the wait is none.
func (d *directory) hasLeftovers() bool {
	return d.expectNew() == nil && slices.ContainsFunc([]string{logDir, streamDir}, func(dir string) bool {
		names, _ := d.env.FS.List(d.path(dir)) // one that cannot be read fails the start later
		return slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" })
	})
}

// setAside moves the node's files into a directory within its own. The store goes last, so that after a crash
// what is left is still known for what it is.
func (d *directory) setAside() (err error) {
	files := d.env.FS
	if err := disk.MakeDir(files, d.path(storeDir)); err != nil {
		return disk.Failedf("making %s: %w", d.path(storeDir), err)
	}
	unlock, err := disk.Lock(files, d.path(storeDir))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock()) }()
	names := []string{evidenceDir, streamDir, imageDir, raftDir, logDir, storeDir}
	for _, name := range names {
		if info, err := os.Lstat(d.path(name)); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			return fmt.Errorf("this member is invited to join again, and %s is a link, so its old files cannot be moved aside; "+
				"empty the data directory and those that it links to, then start the node again", d.path(name))
		}
	}
	aside := d.path("replaced-" + time.Now().UTC().Format("20060102-150405.000"))
	err = disk.MakeDir(files, aside)
	for _, name := range names {
		if _, absent := files.Stat(d.path(name)); err == nil && !errors.Is(absent, fs.ErrNotExist) {
			err = cmp.Or(files.Rename(d.path(name), files.PathJoin(aside, name)), disk.SyncDir(files, aside), disk.SyncDir(files, d.config.Dir))
		}
	}
	if err != nil {
		return fmt.Errorf("this member is invited to join again, and its old files cannot be moved to %s: %w; "+
			"empty the data directory, then start the node again", aside, err)
	}
	d.config.Logger.Warn("this member is being replaced, so its old files are moved aside; remove them once they are of no more use", "to", aside)
	return nil
}

// formatJoiner leaves the claim to the running node, which repeats it after any crash.
func formatJoiner(config Config, env environment.Environment, invited engine.Standing, seeded *wire.PeerLocation) (*directory, error) {
	d, err := lockDirectory(config, env)
	if err != nil {
		return nil, err
	}
	own := newDirectoryID()
	d.found = invited.Addresses
	if d.formatted {
		err = fmt.Errorf("%s has been formatted while this node waited to join; start it again", config.Dir)
	} else if err = cmp.Or(d.store.Put(quarantineKey, invited.Quarantine), d.keepSettings(seeded)); err == nil {
		err = d.create(datadir.Identity{
			Format: directoryFormat, Cluster: config.Cluster, Incarnation: invited.Incarnation, Member: config.ID,
			Founders: invited.Founders, Directory: own, Joined: ids.Joiner(config.ID, own, invited.Invitation.IsStandby()),
		}, nil)
	}
	if err != nil {
		return nil, errors.Join(err, d.store.Close())
	}
	config.Logger.Info("this node is invited, and joins the cluster")
	return d, nil
}
