package venue

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/orderfile"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

var (
	nobody     = Sender{Session: 1, Operator: true}
	operator   = Sender{Session: 2, Principal: "ops", Operator: true}
	alice      = Sender{Session: 3, Principal: "alice"}
	bob        = Sender{Session: 4, Principal: "bob"}
	aliceAgain = Sender{Session: 5, Principal: "alice"}
)

type addressed struct {
	To Session
	trading.Report
}

type published struct {
	Instrument trading.Symbol
	trading.Change
}

// output is all that one step causes.
type output struct {
	Reports []addressed
	Changes []published
	Fills   []trading.Fill
}

// recorder is a Host.
type recorder struct {
	output
	now      time.Time
	timers   map[Timer]time.Time
	refusing bool
}

func newRecorder() *recorder {
	return &recorder{now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), timers: map[Timer]time.Time{}}
}

func (r *recorder) Now() time.Time { return r.now }
func (r *recorder) Report(to Session, x trading.Report) {
	r.Reports = append(r.Reports, addressed{to, x})
}
func (r *recorder) Fill(f trading.Fill)                { r.Fills = append(r.Fills, f) }
func (r *recorder) OpenAccount(string) bool            { return !r.refusing }
func (r *recorder) OpenInstrument(trading.Symbol) bool { return !r.refusing }
func (r *recorder) CancelTimer(t Timer)                { delete(r.timers, t) }

func (r *recorder) Change(s trading.Symbol, c trading.Change) {
	r.Changes = append(r.Changes, published{s, c})
}

func (r *recorder) SetTimer(t Timer, at time.Time) bool {
	if !r.refusing {
		r.timers[t] = at
	}
	return !r.refusing
}

func (r *recorder) drain() (o output) {
	o, r.output = r.output, output{}
	return o
}

// rig is a venue in which alice and bob each have 10,000 in cash and 100 of DEMO.
type rig struct {
	*testing.T
	*Venue
	world *recorder
}

func newRig(t *testing.T) rig {
	r := rig{T: t, world: newRecorder()}
	r.Venue = New(r.world)
	for _, name := range []string{"alice", "bob"} {
		r.send(operator, "deposit,,,,10000,,,,CASH,"+name, "deposit,,,,100,,,,DEMO,"+name)
	}
	return r
}

func (r rig) parse(rows ...string) []trading.Order {
	const header = "action,order_id,side,price,quantity,time_in_force,type,self_trade,instrument,account,expires_at\n"
	orders, err := orderfile.Read(strings.NewReader(header + strings.Join(rows, "\n")))
	require.NoError(r, err)
	return orders
}

func (r rig) send(from Sender, rows ...string) []string {
	for _, o := range r.parse(rows...) {
		r.Apply(from, o)
	}
	return r.heard()
}

// heard gives the reports since the last call as "session: event id quantity@price, the rest".
func (r rig) heard() (lines []string) {
	for _, x := range r.world.drain().Reports {
		line := fmt.Sprintf("%d: %s %d", x.To, x.Event, x.ID)
		if x.Side != 0 {
			line += fmt.Sprintf(" %d@%d", x.Quantity, x.Price)
		}
		if x.OwnMaker || x.Maker != 0 {
			line += fmt.Sprintf(", maker %d", x.Maker)
		}
		if x.Reason != trading.NoReason {
			line += ", " + x.Reason.String()
		}
		lines = append(lines, line)
	}
	return lines
}

func (r rig) expect(got []string, want ...string) {
	r.Helper()
	require.Equal(r, want, got)
}

// refuses also checks that the order changes nothing.
func (r rig) refuses(from Sender, o trading.Order, want trading.Reason) {
	r.Helper()
	before, timers := snapshotOf(r, r.Venue), len(r.world.timers)
	r.Apply(from, o)
	out := r.world.drain()
	require.Len(r, out.Reports, 1, "%+v", o)
	require.Equal(r, trading.Rejected, out.Reports[0].Event, "%+v", o)
	require.Equal(r, want.String(), out.Reports[0].Reason.String(), "%+v", o)
	require.Zero(r, len(out.Changes)+len(out.Fills))
	require.Len(r, r.world.timers, timers)
	require.Equal(r, before, snapshotOf(r, r.Venue))
}

func (r rig) refusesRow(from Sender, row string, want trading.Reason) {
	r.Helper()
	r.refuses(from, r.parse(row)[0], want)
}

// wealth gives each balance as "asset total/held".
func (r rig) wealth(name string) string {
	balances, reason := r.Balances(operator, name)
	require.Zero(r, reason)
	var parts []string
	for _, b := range balances {
		parts = append(parts, fmt.Sprintf("%s %d/%d", b.Asset, b.Total, b.Held))
	}
	return strings.Join(parts, ", ")
}

func snapshotOf(t require.TestingT, v *Venue) []byte {
	var out bytes.Buffer
	require.NoError(t, v.WriteSnapshot(&out))
	return out.Bytes()
}
