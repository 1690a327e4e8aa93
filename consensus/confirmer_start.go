package consensus

import (
	"bytes"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/log"
)

// ReadVotes returns the report that a member last kept in a file. It is empty if a power cut has taken it.
func ReadVotes(files vfs.FS, path string) (confirm.Report, error) {
	content, err := disk.ReadNote(files, path)
	if err != nil || content == nil {
		return confirm.Report{}, err
	}
	return new(confirm.Decoder).Decode(bytes.NewReader(content))
}

// openConfirmer starts from what the member's files say of its output after an image. No peer is connected yet, so
// the log only grows meanwhile, and only if this is the one voter.
func (m *Module) openConfirmer(image ids.Position) error {
	c := m.config
	earlier, err := ReadVotes(c.Engine.FS, c.VotesFile)
	if err != nil {
		return err
	}
	if earlier.Votes.Last <= m.agent.lagFrom {
		// A member votes only on what it has applied. So it can replay that far without a leader's word.
		m.log.Commit(earlier.Votes.Last)
	}
	// The entries that a harmed log has lost may be replaced by others.
	earlier.Votes = earlier.Votes.Between(0, m.agent.lagFrom)
	members, _ := m.engine.Membership()
	recorded, err := LastRecord(m.log, image, members.Voters())
	if err != nil {
		return err
	}
	note, err := disk.OpenNote(c.Engine.FS, c.VotesFile)
	if err != nil {
		return err
	}
	m.startConfirmer(confirm.Config{Self: c.Engine.Transport.Replica(), Earlier: earlier, Recorded: recorded, Ignore: c.IgnoreDivergence}, note)
	m.followVoters(members)
	m.agent.replayThrough = min(max(earlier.Confirmed, recorded.Last), m.log.CommitPosition())
	return nil
}

// LastRecord returns the latest confirmed digests in the entries after a position. A record speaks of committed
// entries, so it counts even if its own is not. In a log of version 1, it is the reports of a majority.
func LastRecord(entries *log.Log, after ids.Position, voters int) (confirm.Digests, error) {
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
	var members []ids.Member
	for _, r := range reports {
		if r.Check == like.Check && r.Digest == like.Digest && !slices.Contains(members, r.Member) {
			members = append(members, r.Member)
		}
	}
	return len(members)
}
