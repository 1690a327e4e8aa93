package members

import (
	"cmp"
	"time"

	"github.com/lockstep-rsm/lockstep/log"
)

// Raft is safe only if no member forgets an ack or a vote. A log with a bad end may have had a torn write, which
// nobody was told of, or may have lost an acknowledged entry; the member cannot tell which, and only the others can.
// So a member is either sure or in doubt. One in doubt follows a leader, and is sure again once it has caught up.
// Until then it takes part only in what would be safe had it lost its last writes.
//
// The idea is that of "Protocol-Aware Recovery for Consensus-Based Storage" (FAST 2018).

// DoubtReason is why a member is in doubt, worded to follow "since". It is empty for one that is sure.
type DoubtReason string

// The reasons.
const (
	ShortLog DoubtReason = "its log ends before the last write that it acknowledged"
	Copied   DoubtReason = "its files are a copy of those that it left"
	Rebooted DoubtReason = "its machine went down while it ran"
	NoNote   DoubtReason = "nothing shows that it stopped in good order"
)

// overwriteSlack is how much later than a note's own time its file may have changed.
const overwriteSlack = time.Second

// AcksNote is what a member writes, without a sync, after each write to its log and before it acks that.
type AcksNote struct {
	// Boot names the run of the kernel, or is 0 if that is unknown. The page cache lasts just as long.
	Boot uint64
	// File is the identity of the note's own file, which is made anew at each start.
	File uint64
	// Run counts the member's starts.
	Run uint64
	End log.End
	// Time is when it was written, in nanoseconds since 1970.
	Time int64
	// Stopped marks the last of a run, which is synced.
	Stopped bool
	// Tag is that of the run, as in a Handshake. With Run it identifies a directory whose store is lost. It is 0 in a
	// note that ends before it.
	Tag uint64
}

// Found is what a member finds as it starts.
type Found struct {
	// Note is nil if there is none that can be read.
	Note *AcksNote
	// Boot, File and End are as they are now, and Run is that of the last start.
	Boot, File, Run uint64
	End             log.End
	// Changed is when the note's file last changed, or zero if that is unknown.
	Changed time.Time
}

// Judge is sure only of the very files that the member left, after a clean stop or a crash of just its process.
func (f Found) Judge() DoubtReason {
	n := f.Note
	switch {
	case n == nil:
		return NoNote
	case f.End.Before(n.End):
		return ShortLog
	case f.File != n.File:
		return Copied
	case n.Stopped && n.Run == f.Run:
		return ""
	case n.Boot == 0 || n.Boot != f.Boot:
		return Rebooted
	case f.Changed.After(time.Unix(0, n.Time).Add(overwriteSlack)):
		return Copied // over the files that were there
	}
	return ""
}

// JudgeStart says whether a member starts in doubt, given the record of its last run. Doubt outlasts a restart.
// The only voter has nobody to catch up with, so it is never in doubt; lost says that it has certainly lost entries.
func (f Found) JudgeStart(last Record, onlyVoter bool) (reason DoubtReason, lost bool) {
	reason = f.Judge()
	if !last.KeepsNote && (last.Run > 0 || f.Note == nil) {
		reason = "" // see NoteCrash
	}
	if onlyVoter {
		return "", reason == ShortLog
	}
	return cmp.Or(last.Doubt, reason), false
}
