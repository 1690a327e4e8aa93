package engine

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

// The names of the live configuration are one of these, a slash and a symbol. A note may have any name after its slash.
const (
	kindInstrument = "instrument"
	kindBand       = "band"
	kindHalt       = "halt"
	kindNote       = "note"
)

// CheckLimits refuses limits under which the engine could not publish a trade. Zero stands for the default.
func CheckLimits(l service.Limits) error {
	switch {
	case l.MaxMessageBytes != 0 && l.MaxMessageBytes < wire.MaxBytes:
		return fmt.Errorf("max_message_bytes is %d, and the exchange needs %d", l.MaxMessageBytes, wire.MaxBytes)
	case l.OutboxTotalBytes != 0 && l.OutboxTotalBytes < EntryBytes:
		return fmt.Errorf("outbox_total_bytes is %d, and the exchange needs %d", l.OutboxTotalBytes, EntryBytes)
	case l.MaxStreams != 0 && l.MaxStreams < FirstStreams:
		return fmt.Errorf("max_streams is %d, and the exchange needs %d", l.MaxStreams, FirstStreams)
	}
	return nil
}

// OnConfigCheck refuses a name that it does not know, so that a mistyped halt cannot seem to have worked.
func (e *engine) OnConfigCheck(c service.ConfigChange) error {
	if strings.HasPrefix(c.Name, "lockstep.") {
		return CheckLimits(c.Limits)
	}
	kind, rest, _ := strings.Cut(c.Name, "/")
	if kind == kindNote {
		return nil
	}
	symbol, err := trading.ParseSymbol(rest)
	instrument := kindInstrument + "/" + rest
	switch {
	case kind != kindInstrument && kind != kindBand && kind != kindHalt:
		return errors.New("the exchange's names are instrument/SYMBOL, band/SYMBOL, halt/SYMBOL and note/ANYTHING")
	case err != nil:
		return err
	case symbol.String() != rest:
		return fmt.Errorf("write the symbol as %s", symbol)
	case kind == kindInstrument:
		return e.checkListing(symbol, c.Deleted)
	case c.Deleted:
		return nil
	case !slices.Contains(c.DependsOn, instrument):
		return fmt.Errorf("a %s must depend on its instrument: set %s, and give --depends-on %[2]s", kind, instrument)
	case kind == kindBand:
		_, err = parseBand(c.Text)
	}
	return err
}

func (e *engine) checkListing(symbol trading.Symbol, deleted bool) error {
	instruments, accounts := e.venue.Counts()
	switch most := e.host.cluster.Limits().MaxStreams; {
	case deleted:
		return fmt.Errorf("an instrument is never delisted, since accounts may hold it; set halt/%s", symbol)
	case symbol == trading.Cash:
		return fmt.Errorf("%s is what prices are in", symbol)
	case e.venue.Listed(symbol):
	case instruments >= venue.MaxInstruments:
		return fmt.Errorf("the exchange has %d instruments, which is its limit", instruments)
	case int64(instruments+accounts+1) >= most: // the one is the drop copy
		return fmt.Errorf("an instrument needs a stream, and max_streams, which is %d, is reached", most)
	}
	return nil
}

func parseBand(text string) (venue.Band, error) {
	lowText, highText, _ := strings.Cut(text, "..")
	low, lowErr := strconv.ParseInt(strings.TrimSpace(lowText), 10, 64)
	high, highErr := strconv.ParseInt(strings.TrimSpace(highText), 10, 64)
	if lowErr != nil || highErr != nil || low < 1 || high < low || high > trading.MaxPrice {
		return venue.Band{}, fmt.Errorf("%.60q is not a band such as 95..105: the lowest and the highest price, in whole ticks from 1 to 10^15", text)
	}
	return venue.Band{Low: low, High: high}, nil
}

func (e *engine) OnConfigChange(c service.ConfigChange) {
	e.configure(c.ConfigValue, c.Deleted)
	e.finish()
}

// configure relies on OnConfigCheck. For a value that is already in force it has no effect outside the venue, so
// OnStart may call it.
func (e *engine) configure(v service.ConfigValue, deleted bool) {
	kind, rest, _ := strings.Cut(v.Name, "/")
	symbol, _ := trading.ParseSymbol(rest)
	switch {
	case kind == kindInstrument:
		if reason := e.venue.List(symbol); reason != trading.NoReason && reason != trading.AlreadyListed {
			panic(fmt.Sprintf("exchange: expected %s to be listed, got: %v", symbol, reason))
		}
	case kind == kindHalt:
		e.venue.SetHalted(symbol, !deleted)
	case kind == kindBand && deleted:
		e.venue.SetBand(symbol, venue.NoBand)
	case kind == kindBand:
		band, _ := parseBand(v.Text)
		e.venue.SetBand(symbol, band)
	}
}
