package orderfile_test

import (
	"bytes"
	"compress/gzip"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/lockstep-rsm/lockstep/examples/exchange/orderfile"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

const (
	header = "action,order_id,side,price,quantity,time_in_force\n"
	rows   = "new,1,sell,1050,30,day\nmodify,1,buy,1040,20,\nreduce,1,,,5,\ncancel,1,,,,\nnew,2,buy,1060,7,ioc\n"
	clean  = header + rows
)

var cleanOrders = []trading.Order{
	{Action: trading.New, ID: 1, Side: trading.Sell, Price: 1050, Quantity: 30, TimeInForce: trading.Day},
	{Action: trading.Modify, ID: 1, Side: trading.Buy, Price: 1040, Quantity: 20},
	{Action: trading.Reduce, ID: 1, Quantity: 5},
	{Action: trading.Cancel, ID: 1},
	{Action: trading.New, ID: 2, Side: trading.Buy, Price: 1060, Quantity: 7, TimeInForce: trading.IOC},
}

func edit(oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(clean) }

func zipped(t testing.TB, text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.String()
}

func TestEveryOrdinaryFormGivesTheSameOrders(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(edit(",", "\t", "\n", "\r\n"))
	require.NoError(t, err)

	for name, text := range map[string]string{
		"clean":                  clean,
		"gzip":                   zipped(t, clean),
		"semicolons":             edit(",", ";"),
		"tabs":                   edit(",", "\t"),
		"upper case":             strings.ToUpper(clean),
		"CRLF":                   edit("\n", "\r\n"),
		"no final newline":       strings.TrimSpace(clean),
		"BOM":                    "\ufeff" + clean,
		"UTF-16":                 utf16,
		"UTF-16 in gzip":         zipped(t, utf16),
		"spaces":                 edit(",", " , ", "\n", "\u00a0\n "),
		"empty rows":             edit("\n", "\n\n,,,,,\n  \n"),
		"title":                  "Orders; \"draft, price and quantity\n\nsep=,\n" + clean,
		"header in words":        edit("order_id", "Order ID", "time_in_force", "TimeInForce"),
		"quoted cells":           edit("new", `"new"`, "1050", ` "1050"`, "action", `"action"`),
		"extra columns":          edit("time_in_force\n", "time_in_force,note\n", "day\n", "day,\"caf\xe9,\nand more\"\n"),
		"short rows":             edit(",,,,\n", "\n", ",\n", "\n"),
		"floats":                 edit("1050", "1050.0", "1040", `"1040,00"`, "1060", "1.0600E+03"),
		"placeholders":           edit("cancel,1,,,,", "cancel,1,NULL,NA,-,n/a"),
		"unused cells filled in": edit("cancel,1,,,,", "cancel,1,buy,1040,15,day"),
		"columns reordered": "quantity,time_in_force,price,side,action,order_id\n" +
			"30,day,1050,sell,new,1\n20,,1040,buy,modify,1\n5,,,,reduce,1\n,,,,cancel,1\n7,ioc,1060,buy,new,2\n",
	} {
		t.Run(name, func(t *testing.T) {
			orders, err := orderfile.Read(strings.NewReader(text))
			require.NoError(t, err)
			require.Equal(t, cleanOrders, orders)
		})
	}
}

const wide = `action,order_id,side,price,quantity,time_in_force,type,self_trade,instrument,account,expires_at
list,,,,,,,,na,,
deposit,,,,500,,,,CASH,Acme Trading,
new,1,buy,,5,,market,cancel_maker,NA,Acme Trading,
new,2,sell,9,5,gtt,post_only,,,,2030-01-31T16:00:00Z
cancel_all,,,,,,,,,,
`

func TestOptionalColumns(t *testing.T) {
	na := trading.Symbol{'N', 'A'}
	want := []trading.Order{
		{Action: trading.List, Instrument: na},
		{Action: trading.Deposit, Quantity: 500, Instrument: trading.Cash, Account: "Acme Trading"},
		{
			Action: trading.New, ID: 1, Side: trading.Buy, Quantity: 5, TimeInForce: trading.IOC,
			Type: trading.Market, SelfTrade: trading.CancelMaker, Instrument: na, Account: "Acme Trading",
		},
		{Action: trading.New, ID: 2, Side: trading.Sell, Price: 9, Quantity: 5, TimeInForce: trading.GTT, Type: trading.PostOnly, Expiry: 1896105600e9},
		{Action: trading.CancelAll},
	}
	for _, oldNew := range [][]string{
		{},
		{"instrument", "Symbol", ",type", ",Order Type", "post_only", "Post-Only", "cancel_all", "Cancel All"},
		{"00Z", "00+0000"},
		{"T16:00:00Z", " 17:00:00+01"},
		{"T16:00:00Z", " 11:00:00.000-05:00"},
		{"buy,,5,,", "buy,NULL,5,NA,", "post_only,,,", "post_only,nan,-,#N/A"},
	} {
		orders, err := orderfile.Read(strings.NewReader(strings.NewReplacer(oldNew...).Replace(wide)))
		require.NoError(t, err, oldNew)
		require.Equal(t, want, orders, oldNew)
	}
	for want, oldNew := range map[string][]string{
		`line 5, column 11 (expires_at): "2030-01-31T16:00:00" is not a time with its zone`: {"00Z", "00"},
		"is not in the years 1971 to 2261":                                                  {"2030", "9999"},
		"line 5, column 1 (action): this row needs the column expires_at":                   {"expires_at", "note"},
		"line 3, column 9 (instrument): the cell is empty":                                  {"CASH", ""},
		`"TOOLONGBY1" is not a symbol`:                                                      {"NA", "TOOLONGBY1"},
		`"=1+1" is not an account name`:                                                     {"Acme Trading", "=1+1"},
		`"stop" is not one of: limit, market, post_only`:                                    {"market", "stop"},
		"two columns are named instrument or symbol or ticker":                              {"account", "ticker"},
	} {
		_, err := orderfile.Read(strings.NewReader(strings.NewReplacer(oldNew...).Replace(wide)))
		require.ErrorContains(t, err, want)
	}
}

func TestAbsurdOrdersAreLeftForTheExchangeToReject(t *testing.T) {
	orders, err := orderfile.Read(strings.NewReader(header +
		"new,18446744073709551615,buy,-3,0,day\nreduce,0,,,9223372036854775807,\n"))
	require.NoError(t, err)
	require.Equal(t, []trading.Order{
		{Action: trading.New, ID: math.MaxUint64, Side: trading.Buy, Price: -3, TimeInForce: trading.Day},
		{Action: trading.Reduce, Quantity: math.MaxInt64},
	}, orders)
}

func TestAnErrorNamesThePlaceAndTheCause(t *testing.T) {
	whole := zipped(t, clean)
	for name, c := range map[string]struct{ text, want string }{
		"not a number":        {edit("1040", "ten"), `line 3, column 4 (price): "ten" is not a plain whole number`},
		"unknown action":      {edit("reduce", "shrink"), `line 4, column 1 (action): "shrink" is not one of: new, cancel, modify, reduce`},
		"unknown side":        {edit("sell", "short"), `line 2, column 3 (side): "short" is not one of: buy, sell`},
		"empty cell":          {edit(",ioc", ","), "line 6, column 6 (time_in_force): the cell is empty"},
		"missing cell":        {header + "cancel\n", "line 2, column 2 (order_id): the cell is empty"},
		"negative id":         {header + "cancel,-1\n", `line 2, column 2 (order_id): "-1" is not a whole number of 0 or more`},
		"beyond 64 bits":      {edit("1050", "9223372036854775808"), "does not fit in 64 bits"},
		"fraction":            {edit("1050", "10.50"), `"10.50" is not a plain whole number`},
		"one or a thousand":   {edit("1050", "1.000"), `"1.000" is not a plain whole number`},
		"rounded for display": {edit("1050", "1.05E+03"), `"1.05E+03" is not a plain whole number`},
		"shifted row":         {edit("1040", "1,040"), `line 3, column 6 (time_in_force): "20" is not one of`},
		"too many cells":      {edit("day", "day,x"), `line 2, column 7: "x" is beyond the header's 6 columns`},
		"below a title":       {"Title\n\n" + edit("\ncancel,1", "\n\ncancel,x"), "line 8, column 2 (order_id)"},
		"terminal codes":      {edit("sell", "\x1b[2J"), `"\x1b[2J" is not one of`},
		"unclosed quote":      {edit("modify", `"modify`), "line 3: a quoted cell runs on to line 6"},
		"stray quote":         {edit("modify", `mod"ify`), "line 3, character 4"},
		"missing column":      {edit("price,", ""), "line 1: the header lacks price"},
		"repeated column":     {edit("time_in_force", "time_in_force,Price"), "line 1: two columns are named price"},
		"no header":           {rows, `no header: line 1 is "new,1,sell,1050,30,day"`},
		"order above header":  {"cancel,9,,,,\n" + clean, "line 1 is an order, but the header is on line 2"},
		"carriage returns":    {edit("\n", "\r"), "bare carriage return"},
		"carriage returns after a further column": {edit("time_in_force\n", "time_in_force,note\r", "\n", "\r"), "bare carriage return"},
		"workbook": {"PK\x03\x04\x14\x00\x00", "not CSV text"},
		"empty":    {"\n", "the file is empty"},
		"cut gzip": {whole[:len(whole)-4], "cut short"},
	} {
		t.Run(name, func(t *testing.T) {
			orders, err := orderfile.Read(strings.NewReader(c.text))
			require.ErrorContains(t, err, c.want)
			require.Empty(t, orders)
		})
	}
}

func FuzzReadGivesKnownActionsOrAnError(f *testing.F) {
	for _, seed := range []string{clean, wide, zipped(f, clean), edit(",", ";"), "\xff\xfea", header + `"`, edit("1050", "1.5e1")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		orders, err := orderfile.Read(strings.NewReader(text))
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
		}
		for _, o := range orders {
			require.NotEqual(t, trading.UnknownAction, o.Flaw())
		}
	})
}

func BenchmarkRead(b *testing.B) {
	text := header + strings.Repeat(rows, 20_000)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		_, err := orderfile.Read(strings.NewReader(text))
		require.NoError(b, err)
	}
}
