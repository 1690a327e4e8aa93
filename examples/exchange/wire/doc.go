// Package wire encodes what passes between the exchange and its clients: orders and reports in a session,
// events in streams, and queries. docs/exchange.md gives the layouts. Integers are little-endian.
//
// A decoder fails only on form. Judging the fields is the venue's job.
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
