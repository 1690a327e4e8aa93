package datadir

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/internal/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

// The store's keys.
const (
	// QuarantineKey holds the list of the calls of hooks that are skipped.
	QuarantineKey = "quarantine"
	// PoisonKey holds the call in which the last run panicked.
	PoisonKey = "poison"
	// appVersionKey holds the highest application version that this member has run, if that is above 1. With it,
	// an old build is refused at its start, and not only when its replay reaches the activation.
	appVersionKey = "app-version"
	// settingsKey holds the cluster's settings as they were when the node joined through a seed.
	settingsKey = "joined-settings"
	// addressKey holds the address that a node without a member list chose for itself.
	addressKey = "address"
)

// Records is what one run of a node leaves in the store for the next. After the directory's Close, every write fails.
type Records struct {
	store *store.Store
	root  string
}

// Quarantine lists the calls of hooks that this member skips.
func (r Records) Quarantine() (list []lockstep.Poison) {
	_, _ = r.store.Get(QuarantineKey, &list) // the store has verified what SetQuarantine wrote
	return list
}

// SetQuarantine replaces that list.
func (r Records) SetQuarantine(list []lockstep.Poison) error {
	return r.store.Put(QuarantineKey, list)
}

// Poison is the call in which the last run panicked. Its Position is 0 if there is none.
func (r Records) Poison() (poison lockstep.Poison, err error) {
	_, err = r.store.Get(PoisonKey, &poison)
	return poison, err
}

// NotePoison records the call of a hook that has panicked.
func (r Records) NotePoison(p *service.PanicError) error {
	poison := lockstep.Poison{Position: p.Position, Session: p.Session, Message: p.Message, Panic: fmt.Sprintf("%.200s", p.Value)}
	if p.Message == 0 {
		poison.Hook, poison.Index, poison.Subject = p.Hook, p.Index, p.Subject
	}
	if p.Hook == batch.HookTerm {
		poison.AppVersion = p.AppVersion
	}
	return r.store.Put(PoisonKey, poison)
}

// ForgetPoison comes before each run, which may get past the call.
func (r Records) ForgetPoison() error {
	if last, err := r.Poison(); err != nil || last.Position == 0 {
		return err
	}
	return r.store.Put(PoisonKey, lockstep.Poison{})
}

func (r Records) appVersion() (uint32, error) {
	version := uint32(1)
	_, err := r.store.Get(appVersionKey, &version)
	return version, err
}

// CheckAppVersion refuses a build that is older than the highest version that this member has run.
func (r Records) CheckAppVersion(supported lockstep.AppVersions) error {
	active, err := r.appVersion()
	if err == nil && active > supported.Newest {
		return fmt.Errorf("%w: %d is in force in %s, and it supports %v; run a newer build", service.ErrAppVersion, active, r.root, supported)
	}
	return err
}

// NoteAppVersion records a version, unless a higher one is on record.
func (r Records) NoteAppVersion(version uint32) error {
	noted, err := r.appVersion()
	if err == nil && version > noted {
		return r.store.Put(appVersionKey, version)
	}
	return err
}

// ForgetAppVersion lets older builds start again. The next replay notes the version in force.
func (r Records) ForgetAppVersion() error { return r.store.Put(appVersionKey, 1) }

// JoinedSettings is the cluster's settings as they were when the node joined, if it did so through a seed.
func (r Records) JoinedSettings() (settings wire.SharedSettings, found bool, err error) {
	found, err = r.store.Get(settingsKey, &settings)
	return settings, found, err
}

// ChosenAddress is the client address that the node last chose for itself, if it has.
func (r Records) ChosenAddress() (address string, found bool, err error) {
	found, err = r.store.Get(addressKey, &address)
	return address, found, err
}

// SetChosenAddress replaces that address.
func (r Records) SetChosenAddress(address string) error { return r.store.Put(addressKey, address) }
