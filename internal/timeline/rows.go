package timeline

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// together is how close two events must be to share a row.
const together = 5 * time.Second

// kinds has every kind's level, and for those about sessions, their words for one session and for several.
var kinds = map[Kind]struct {
	level     slog.Level
	one, many string
}{
	Elected: {}, Resumed: {}, Activated: {}, Started: {}, Stopped: {}, Recovered: {}, Found: {}, MembersChanged: {},
	Suspended: {level: slog.LevelWarn}, ShutDown: {level: slog.LevelWarn}, Unwell: {level: slog.LevelWarn},
	SnapshotFailed: {level: slog.LevelWarn}, Lost: {level: slog.LevelWarn}, Failed: {level: slog.LevelError}, Crashed: {level: slog.LevelError},

	SessionExpired:   {slog.LevelWarn, "A session expired", "%s sessions expired"},
	SessionTooSlow:   {slog.LevelWarn, "A session was closed for not taking its replies", "%s sessions were closed for not taking their replies"},
	SessionTakenOver: {slog.LevelWarn, "A session was taken over", "Sessions were taken over %s times"},
	SessionClosed:    {slog.LevelInfo, "An operator closed a session", "An operator closed %s sessions"},
}

// Row is one or more events as a reader sees them.
type Row struct {
	Time          time.Time
	Level         slog.Level
	Text, Details string
}

// group is the events of one row: the first, with the Count of all.
type group struct {
	Event
	last      time.Time
	witnesses []lockstep.MemberID
}

// Rows is the timeline in words, newest first. What several members saw of one is a single row, and so is a flood
// of sessions that goes on for seconds.
func (t *Timeline) Rows() []Row {
	events, _ := t.Since(0)
	var groups []*group
	latest := map[Key]*group{}
	for _, e := range events {
		subject := Key{Kind: e.Kind, Member: e.Member}
		if g := latest[subject]; g != nil && g.takes(e) {
			g.Count, g.last, g.witnesses = g.Count+e.Count, e.Time, append(g.witnesses, e.Witness)
			continue
		}
		latest[subject] = &group{e, e.Time, []lockstep.MemberID{e.Witness}}
		groups = append(groups, latest[subject])
	}
	rows := make([]Row, 0, len(groups))
	for _, g := range slices.Backward(groups) {
		rows = append(rows, g.row())
	}
	return rows
}

func (g *group) takes(e Event) bool {
	if e.Time.Sub(g.last) > together {
		return false
	}
	// Sessions that are few keep their own rows, and so their names.
	return g.Count > namedSessions && e.Count > namedSessions || e.Witness != 0 && !slices.Contains(g.witnesses, e.Witness)
}

func (g *group) row() Row {
	kind := kinds[g.Kind]
	row := Row{Time: g.Time, Level: kind.level, Text: g.Text, Details: g.Details}
	slices.Sort(g.witnesses)
	switch {
	case g.Kind == Lost:
		row.Text = fmt.Sprintf("Member %d stopped answering %s", g.Member, ids.Members(g.witnesses))
	case g.Kind == Found:
		row.Text = fmt.Sprintf("Member %d answers %s again", g.Member, ids.Members(g.witnesses))
	case g.Count == 1:
		row.Text = kind.one
	case g.Count > 1:
		row.Text = fmt.Sprintf(kind.many, humanize.Comma(int64(g.Count)))
	}
	if g.Count > namedSessions {
		row.Details += "; and others"
		if g.last.After(g.Time) {
			row.Text += ", until " + g.last.Format(time.TimeOnly)
		}
	}
	return row
}
