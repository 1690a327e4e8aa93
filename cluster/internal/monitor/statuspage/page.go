// Package statuspage draws a cluster's status, as one node sees it, in one HTML document. It works without its script,
// which only fetches the same document again.
package statuspage

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"io"
	"log/slog"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lockstep-rsm/lockstep/internal/mark"
	"github.com/lockstep-rsm/lockstep/internal/measure"
	"github.com/lockstep-rsm/lockstep/internal/timeline"
	"github.com/lockstep-rsm/lockstep/internal/verdict"
)

var (
	//go:embed page.html
	source string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// This many rows of the timeline, and lines of the log, are shown until the page is paused.
const shownRows, shownEvents = 20, 8

// Page is what there is to show.
type Page struct {
	Cluster      string
	Now, Started time.Time
	// Starting is set while the node opens its files. Of the vitals it then has only its id.
	Starting bool
	Vitals   measure.Vitals
	Members  []measure.Member
	Images   []measure.Image
	History  *History
	// Timeline and Events are empty for a viewer from whom they are withheld.
	Timeline       []timeline.Row
	Events         []Event
	EventsWithheld bool
	// NamesWithheld leaves only the counts of the leader's sessions.
	NamesWithheld bool
	// Paused keeps the page from updating itself.
	Paused bool
}

// Renderer draws pages. Any goroutine may use it.
type Renderer struct{ template *template.Template }

// NewRenderer parses the template.
func NewRenderer() Renderer {
	return Renderer{template.Must(template.New("page").Funcs(template.FuncMap{
		"lag": lag, "size": size, "position": position, "clock": clock, "level": level, "amount": amount,
		"visible": mark.Visible, "count": humanize.Comma, "relative": humanize.RelTime,
	}).Parse(source))}
}

// Policy has the directives that a Content-Security-Policy needs for the page: its own style sheet and script, by
// their hashes, and the script's requests for the page itself.
func Policy() string {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	return "style-src " + hash(style) + "; script-src " + hash(script) + "; connect-src 'self'"
}

// view is a page with all that its template cannot work out.
type view struct {
	Page
	Style   template.CSS
	Script  template.JS
	Verdict verdict.Verdict
	Rows    []memberRow
	// Self is this node's row, and Sessions are the leader's, or nil.
	Self     memberRow
	Sessions *measure.Sessions
	Charts   []chart
	// EarlierRows and EarlierEvents count what is left out.
	EarlierRows, EarlierEvents int
}

// Write leaves all escaping to html/template.
func (r Renderer) Write(to io.Writer, p Page) error {
	v := view{Page: p, Style: template.CSS(style), Script: template.JS(script), Rows: p.memberRows(), Charts: newPlot(p.History.read()).charts()}
	if p.Starting {
		v.Verdict = verdict.Verdict{Level: verdict.Warning, Headline: "This node is starting, so it cannot tell yet. It is reading its files, or waits to be invited."}
	} else {
		v.Verdict = verdict.Of(p.answers())
	}
	leader := verdict.Leader(p.answers())
	for _, row := range v.Rows {
		if row.ID == p.Vitals.ID {
			v.Self = row
		}
		if row.ID == leader {
			v.Sessions = row.Sessions
		}
	}
	if !p.Paused {
		v.Timeline, v.EarlierRows = latest(p.Timeline, shownRows)
		v.Events, v.EarlierEvents = latest(p.Events, shownEvents)
	}
	return r.template.Execute(to, v)
}

func latest[T any](newestFirst []T, count int) (shown []T, leftOut int) {
	shown = newestFirst[:min(len(newestFirst), count)]
	return shown, len(newestFirst) - len(shown)
}

func level(l slog.Level) string {
	switch {
	case l >= slog.LevelError:
		return "error"
	case l >= slog.LevelWarn:
		return "warning"
	}
	return "info"
}
