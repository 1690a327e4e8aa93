// Package statuspage draws a node's status as one HTML document, with no script and nothing to fetch.
package statuspage

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lockstep-rsm/lockstep"
	clustertime "github.com/lockstep-rsm/lockstep/internal/clock"
	"github.com/lockstep-rsm/lockstep/internal/mark"
	"github.com/lockstep-rsm/lockstep/internal/measure"
)

var (
	//go:embed page.html
	source string
	//go:embed page.css
	style string
)

// shownEvents is how many are not folded away.
const shownEvents = 12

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
	// Events are withheld from a viewer who may not see them.
	Events         []Event
	EventsWithheld bool
	// Paused keeps the page from reloading itself.
	Paused bool
}

// Renderer draws pages. Any goroutine may use it.
type Renderer struct{ template *template.Template }

// NewRenderer parses the template.
func NewRenderer() Renderer {
	return Renderer{template.Must(template.New("page").Funcs(template.FuncMap{
		"lag": lag, "size": size, "position": position, "clock": clock, "role": role, "level": level,
		"visible": mark.Visible, "count": humanize.Comma, "relative": humanize.RelTime,
	}).Parse(source))}
}

// StylePolicy is the directive that a Content-Security-Policy needs for the page: its own style sheet, by its hash.
func StylePolicy() string {
	sum := sha256.Sum256([]byte(style))
	return "style-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Write leaves all escaping to html/template.
func (r Renderer) Write(to io.Writer, p Page) error {
	shown := min(len(p.Events), shownEvents)
	return r.template.Execute(to, struct {
		Page
		Style           template.CSS
		Role            string
		Notices         []notice
		Charts          []chart
		Latest, Earlier []Event
	}{p, template.CSS(style), p.role(), p.notices(), newPlot(p.History.read()).charts(), p.Events[:shown], p.Events[shown:]})
}

func (p Page) role() string {
	for _, m := range p.Members {
		if m.ID == p.Vitals.ID {
			return role(m)
		}
	}
	return string(p.Vitals.Role)
}

// role is what a member is meant to be, if it does not answer.
func role(m measure.Member) string {
	switch {
	case !m.Voting && m.Role != lockstep.Leader:
		return "non-voter"
	case m.Role == lockstep.Unreachable:
		return "voter"
	}
	return string(m.Role)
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

// notice is what an operator should see first. Its class is "error" or "warning".
type notice struct{ Class, Text string }

func (p Page) notices() (all []notice) {
	say := func(class, format string, args ...any) {
		all = append(all, notice{class, fmt.Sprintf(format, args...)})
	}
	v := p.Vitals
	switch {
	case p.Starting:
		return []notice{{"warning", "This node is starting: it is reading its files, or waits to be invited into its cluster."}}
	case v.Leader == 0:
		say("error", "This node knows no leader.")
	case !v.Ready && v.Problem == "":
		say("warning", "This node is not caught up.")
	}
	var silent []string
	voters, answering := 0, 0
	for _, m := range p.Members {
		if m.Role == lockstep.Unreachable {
			silent = append(silent, fmt.Sprint(m.ID))
		}
		if m.Voting {
			voters++
			if m.Role != lockstep.Unreachable {
				answering++
			}
		}
	}
	if len(silent) > 0 {
		who := "Member " + silent[0] + " does"
		if len(silent) > 1 {
			who = "Members " + strings.Join(silent, ", ") + " do"
		}
		switch spare := answering - (voters/2 + 1); {
		case spare < 0:
			say("error", "%s not answer this node, which leaves it without a majority.", who)
		case spare == 0:
			say("warning", "%s not answer this node. The cluster cannot lose another voter.", who)
		default:
			say("warning", "%s not answer this node.", who)
		}
	}
	// Only the leader knows that it takes no messages.
	suspendedFor := v.SuspendedFor
	for _, m := range p.Members {
		if m.ID == v.Leader {
			suspendedFor = cmp.Or(suspendedFor, m.SuspendedFor)
		}
		if m.Problem != "" && m.ID != v.ID {
			say("warning", "Member %d %s.", m.ID, m.Problem)
		}
	}
	if suspendedFor != "" {
		say("error", "The cluster is suspended: %s.", suspendedFor)
	} else if v.Suspended {
		say("warning", "The cluster is suspended.")
	}
	if v.Waiting != "" && v.Waiting != v.SuspendedFor {
		say("error", "This node: %s.", v.Waiting)
	}
	if v.ClockSkew.Abs() > clustertime.Tolerance {
		say("warning", "This node's clock is %v off cluster time.", v.ClockSkew.Abs().Round(100*time.Millisecond))
	}
	if v.Problem != "" {
		say("error", "This node %s.", v.Problem)
	}
	return all
}
