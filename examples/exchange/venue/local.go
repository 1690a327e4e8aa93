package venue

import (
	"time"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// Reports is a Host for a venue outside a cluster, which shows what a cluster should answer. It passes on
// the reports and drops the rest. It has no clock, so it refuses orders that would expire.
type Reports func(to Session, r trading.Report)

// Report calls f.
func (f Reports) Report(to Session, r trading.Report) { f(to, r) }

// Now is always the zero time.
func (Reports) Now() time.Time { return time.Time{} }

// Change does nothing.
func (Reports) Change(trading.Symbol, trading.Change) {}

// Fill does nothing.
func (Reports) Fill(trading.Fill) {}

// OpenAccount agrees.
func (Reports) OpenAccount(string) bool { return true }

// OpenInstrument agrees.
func (Reports) OpenInstrument(trading.Symbol) bool { return true }

// SetTimer refuses.
func (Reports) SetTimer(Timer, time.Time) bool { return false }

// CancelTimer does nothing.
func (Reports) CancelTimer(Timer) {}
