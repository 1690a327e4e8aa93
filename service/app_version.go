package service

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// ErrAppVersion means that the log or a snapshot needs the rules of an application version that this build lacks.
var ErrAppVersion = errors.New("this build cannot run the application version")

func (r *replica) AppVersion() uint32 { return r.appVersion }

func foundingVersion(l *batch.NewLeadershipTerm) uint32 { return max(l.AppVersion, 1) }

// admitVersionOf stops the agent before any hook of an entry that brings in a version which it cannot run.
func (a *ClusteredServiceAgent) admitVersionOf(b *batch.Batch, founding bool) error {
	switch {
	case founding:
		return a.admitVersion(foundingVersion(b.Leadership))
	case b.Action.Action == schema.ActionActivate && b.Action.AppVersion > a.replica.appVersion && !a.replica.skipsActivation():
		return a.admitVersion(b.Action.AppVersion)
	}
	return nil
}

func (a *ClusteredServiceAgent) admitVersion(version uint32) error {
	var supported ids.AppVersions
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
	if version <= from || r.skipsActivation() {
		return
	}
	r.appVersion = version
	r.call(hookCall{hook: batch.HookAppVersion, number: uint64(version)}, nil, func() { r.service.OnAppVersionChange(from, version) })
	r.leave()
}

// skipsActivation needs no index, since an entry has one activation at most.
func (r *replica) skipsActivation() bool {
	return slices.ContainsFunc(r.quarantine, func(q batch.Quarantine) bool { return q.Hook == batch.HookAppVersion && q.Position == r.position.Entry })
}
