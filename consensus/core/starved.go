package core

const (
	// starvedLag is well below the lag at which a member sends its subscribers elsewhere.
	starvedLag = CatchUpTime / 2
	// starvedBacklog is the most that a service has yet to apply, if it is not the cause of its member's lag.
	starvedBacklog = 1 << 20
)

// Starved reports whether this follower lags although its service keeps up with the entries that arrive, as on a slow link.
func (l *Lag) Starved() bool {
	n, storage := l.node, l.node.config.Storage
	_, lag := l.Judge()
	return n.leadership == nil && lag > starvedLag && storage.LogBytes(n.Progress.Applied, storage.CommitPosition()) < starvedBacklog
}
