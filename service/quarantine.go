package service

import (
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
)

// quarantineList holds the calls of hooks that an operator has told the node to skip, because they make the service panic.
type quarantineList []lockstep.Poison

// skips reports whether one call of a hook is quarantined.
func (l quarantineList) skips(hook string, call Position, appVersion uint32) bool {
	for i := range l {
		if batch.Skips(&l[i], hook, call, appVersion) {
			return true
		}
	}
	return false
}

// skipsActivation needs only the entry's position, since an entry activates one application version at most.
func (l quarantineList) skipsActivation(position LogPosition) bool {
	return slices.ContainsFunc(l, func(q lockstep.Poison) bool { return q.Hook == batch.HookAppVersion && q.Position == position })
}

// skippedMessage returns the number of the session's message that must be skipped in an entry, or 0.
func (l quarantineList) skippedMessage(position LogPosition, session SessionID) uint64 {
	for i := range l {
		if q := &l[i]; q.Message != 0 && q.Position == position && q.Session == session {
			return q.Message
		}
	}
	return 0
}
