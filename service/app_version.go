package service

import (
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// ErrAppVersion means that the log or a snapshot needs the rules of an application version that this build lacks.
var ErrAppVersion = errors.New("this build cannot run the application version")

func (r *replica) AppVersion() uint32 { return r.appVersion }

func initialVersion(l *batch.NewLeadershipTerm) uint32 { return max(l.AppVersion, 1) }

// checkVersionOf returns an error if the entry puts a version in force that this build cannot run. It is called before
// any hook of that entry.
func (a *ClusteredServiceAgent) checkVersionOf(b *batch.Batch, firstTerm bool) error {
	switch {
	case firstTerm:
		return a.checkVersion(initialVersion(b.Leadership))
	case b.Action.Action == schema.ActionActivate && b.Action.AppVersion > a.replica.appVersion && !a.replica.quarantine.skipsActivation(a.applied()):
		return a.checkVersion(b.Action.AppVersion)
	}
	return nil
}

func (a *ClusteredServiceAgent) checkVersion(version uint32) error {
	var supported lockstep.AppVersions
	supported.Oldest, supported.Newest = a.replica.service.AppVersions()
	switch {
	case version == 0: // an image from before the first term
		return nil
	case version > supported.Newest:
		return fmt.Errorf("%w: %d is in force at position %d, and it supports %v; run a newer build", ErrAppVersion, version, a.applied(), supported)
	case version < supported.Oldest:
		return fmt.Errorf("%w: %d is in force at position %d, and it supports %v; with the earlier build, activate a later version "+
			"and then take a snapshot", ErrAppVersion, version, a.applied(), supported)
	case a.config.NoteAppVersion == nil:
		return nil
	}
	return a.config.NoteAppVersion(version)
}

// activate ignores a version that is no higher, so that a repeated or delayed request does no harm.
func (r *replica) activate(version uint32) {
	from := r.appVersion
	if version <= from || r.quarantine.skipsActivation(r.position.Entry) {
		return
	}
	r.appVersion = version
	r.call(hookCall{hook: batch.HookAppVersion, number: uint64(version)}, nil, func() { r.service.OnAppVersionChange(from, version) })
	r.leave()
}
