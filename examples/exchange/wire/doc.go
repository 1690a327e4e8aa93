// Package wire encodes what passes between the exchange and its clients: orders and reports in a session,
// events in streams, and queries. A decoder fails only on form. Judging the fields is the venue's job.
//
// Integers are little-endian, and unused fields are zero. A symbol is 8 bytes, padded with zeros. Package
// trading has the codes of actions, events and reasons.
//
// # Sessions
//
//   - A message is one order: u8 action, side, time in force, type, self-trade and cancel-on-disconnect; u64 id;
//     i64 price, quantity and expiry in Unix nanoseconds; the symbol; and the account's name, if any.
//   - A reply is a u8, which is 1 if another reply to the same order follows, and then up to about 32 KiB of reports.
//   - A report is u8 event, side, reason and whether the maker's id is given; u64 id; i64 price and quantity;
//     u64 maker's id; and a u8 length with the account's name.
//
// # Streams
//
// A stream's first event is empty. The book is between two orders after any event that is marked Last.
//
//   - An event of market/SYMBOL has the changes that one order made, up to about 32 KiB. Each is a u8 side, plus 4
//     for a trade, and then unsigned varints: the price, the whole quantity now at that price, and the size of the
//     trade if there was one.
//   - An event of fills/ACCOUNT is one leg of a trade: a u8 side, plus 4 for the maker's; unsigned varints for the
//     trade number, order id, price, quantity and quantity left; the symbol; and the account's name.
//   - The stream dropcopy has the same events for all accounts, the taker's leg before the maker's.
//
// # Queries
//
//   - A query for depth is a u8 1, the symbol, and the i64 bid and offer to go on beyond, or 0 for the best. Its
//     answer has, for bids and then offers, a u16 count and up to 1,000 levels, best first, each an i64 price and
//     quantity. It names the cursor of market/SYMBOL.
//   - A query for balances is a u8 2 and an account's name, or no name for one's own. Its answer is a u16 count and
//     the balances, each a symbol and the i64 total and amount held. It names the cursor of fills/ACCOUNT.
//
// To join a deep book, query page by page, and apply the stream from the first page's cursor. From the last page's
// cursor on, the copy is exact.
package wire

import (
	"encoding/binary"
	"unique"
)

// MaxBytes is above the size of any reply, event or answer. A cluster's max_message_bytes must be at least this.
const MaxBytes = 64 << 10

// PartBytes is the size at which a reply or an event ends, and the next takes over.
const PartBytes = 32 << 10

var le = binary.LittleEndian

func appendInt(dst []byte, n int64) []byte { return le.AppendUint64(dst, uint64(n)) }

func intAt(b []byte) int64 { return int64(le.Uint64(b)) }

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// name allocates only for a name that has not been seen lately.
func name(b []byte) string {
	if len(b) == 0 {
		return ""
	}
	return unique.Make(string(b)).Value()
}
