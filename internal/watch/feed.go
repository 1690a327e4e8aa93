package watch

import (
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// A push that has no verdict is replaced after firstRetry, and then after twice as long each time, up to lastRetry.
const (
	firstRetry = time.Second
	lastRetry  = 30 * time.Second
)

// Feed decides what one connection is pushed, and when. It queues nothing: a push is the difference between
// what was sent last and the state of the moment. The zero value has not been asked for anything.
type Feed struct {
	want Want
	// asked is set until want has had its first push.
	asked bool
	// sent is what the watcher holds, taken from the latest state that was looked at.
	sent selection

	nonce uint64
	// awaited is set while the push of that nonce has no verdict.
	awaited  bool
	pushedAt time.Time
	patience time.Duration

	progress lockstep.Progress
}

// Ask has everything in a Want pushed, even if the watcher has it already or owes a verdict.
func (f *Feed) Ask(want Want) {
	f.want, f.asked, f.awaited, f.sent = want, true, false, selection{}
}

// Answer ignores a verdict on any push but the last, and a second one on that. It reports whether it took this one.
func (f *Feed) Answer(v Verdict) bool {
	if !f.awaited || v.Nonce != f.nonce {
		return false
	}
	f.awaited = false
	pushed := f.progress.Pushed
	f.progress = lockstep.Progress{Version: pushed, Pushed: pushed}
	if v.Rejected {
		f.progress = lockstep.Progress{Standing: lockstep.WatcherRejected, Version: v.Accepted, Pushed: pushed, Rejected: pushed, Reason: v.Reason}
	}
	return true
}

// Behind reports whether a state is older than one that the watcher has had.
func (f *Feed) Behind(current *State) bool {
	return current.Version < max(f.want.After, f.progress.Pushed)
}

// Next returns the push that is due, if any, and takes it as sent. Call it after each Ask and Answer, when the
// state changes, and now and then.
func (f *Feed) Next(current *State, now time.Time) (Push, bool) {
	switch {
	case f.want.Names == nil, f.Behind(current):
		return Push{}, false
	case f.awaited && now.Sub(f.pushedAt) < f.patience:
		return Push{}, false
	case !f.awaited && current == f.sent.state:
		return Push{}, false
	}
	wanted := current.pick(f.want.Names)
	changed, gone := wanted.since(f.sent)
	// What exists, and is merely no longer depended on, the watcher drops by itself.
	absent := slices.DeleteFunc(gone, func(name string) bool { _, exists := current.find(name); return exists })
	f.sent = wanted
	switch {
	case f.asked:
		absent, f.patience, f.progress.Retries = wanted.absent, firstRetry, 0
	case f.awaited:
		f.patience = min(2*f.patience, lastRetry)
		f.progress.Retries++
	case len(changed)+len(absent) == 0:
		return Push{}, false
	default:
		f.patience = firstRetry
	}
	f.nonce++
	f.asked, f.awaited, f.pushedAt, f.progress.Pushed = false, true, now, current.Version
	return Push{Request: f.want.Request, Version: current.Version, Nonce: f.nonce, Values: changed, Absent: absent}, true
}

// Names is what the watcher wants. The caller must not change it.
func (f *Feed) Names() []string { return f.want.Names }

// Progress describes the watcher. It is pending as soon as a value that it watches has changed, even before the push.
func (f *Feed) Progress(current *State) lockstep.Progress {
	p := f.progress
	switch {
	case f.asked || f.awaited || f.nonce == 0 || f.hasChanges(current):
		p.Standing = lockstep.WatcherPending
	case p.Standing != lockstep.WatcherRejected:
		p.Standing = lockstep.WatcherAccepted
	}
	return p
}

func (f *Feed) hasChanges(current *State) bool {
	if current == f.sent.state || f.Behind(current) {
		return false
	}
	changed, gone := current.pick(f.want.Names).since(f.sent)
	return len(changed)+len(gone) > 0
}
