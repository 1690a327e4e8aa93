package consensus

import (
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/log"
)

// ReadVotes returns the report that a member last kept in a file. It is empty if a power cut has taken it.
func ReadVotes(files vfs.FS, path string) (confirm.Report, error) {
	content, err := disk.ReadNote(files, path)
	if err != nil || content == nil {
		return confirm.Report{}, err
	}
	var report confirm.Report
	err = report.Decode(content)
	return report, err
}

// EarlierOutput is what a member's files say of the output that it had before its start.
type EarlierOutput struct {
	// Report is the last that it stored.
	Report confirm.Report
	// Recorded is the last record in its log.
	Recorded confirm.Digests
}

// ReadEarlierOutput is for a member that starts from an image, and whose log ended at a position before Raft started.
// No peer may be connected yet. It raises the log's commit position to the last entry that the member has voted on.
func ReadEarlierOutput(files vfs.FS, votesFile string, entries *log.Log, image, end lockstep.Position, voters int) (EarlierOutput, error) {
	report, err := ReadVotes(files, votesFile)
	if err != nil {
		return EarlierOutput{}, err
	}
	if report.Votes.Last <= end {
		// A member votes only on what it has applied. So it can replay that far without a leader's word.
		entries.Commit(report.Votes.Last)
	}
	// The entries that a harmed log has lost may be replaced by others.
	report.Votes = report.Votes.Between(0, end)
	recorded, err := LastRecord(entries, image, voters)
	return EarlierOutput{Report: report, Recorded: recorded}, err
}

// Confirmed is the last entry that was known to be confirmed.
func (e EarlierOutput) Confirmed() lockstep.Position { return max(e.Report.Confirmed, e.Recorded.Last) }

// LastRecord returns the latest confirmed digests in the entries after a position. A record speaks of committed
// entries, so it counts even if its own is not. In a log of version 1, it is the reports of a majority.
func LastRecord(entries *log.Log, after lockstep.Position, voters int) (confirm.Digests, error) {
	var b batch.Batch
	var reports []batch.Report
	first, last := entries.Range()
	for position := last; position > after && position >= first; position-- {
		entry, err := engine.ReadEntry(entries, position)
		if err != nil {
			return confirm.Digests{}, err
		}
		// It is for the agent to complain of an entry that cannot be decoded.
		if b.Decode(entry.Data) == nil && b.Term == entry.Term && len(b.Confirmed.Output.Values) > 0 {
			return b.Confirmed.Output, nil
		}
		report, err := batch.DecodeReport(entry.Data)
		if err != nil || report.Image {
			continue
		}
		reports = append(reports, report)
		if countAlike(reports, report) > voters/2 {
			return confirm.Digests{Last: report.Position, Values: []uint64{report.Digest}}, nil
		}
	}
	return confirm.Digests{}, nil
}

func countAlike(reports []batch.Report, like batch.Report) int {
	var members []lockstep.MemberID
	for _, r := range reports {
		if r.Check == like.Check && r.Digest == like.Digest && !slices.Contains(members, r.Member) {
			members = append(members, r.Member)
		}
	}
	return len(members)
}
