// Package plain has the one test for names that users choose.
package plain

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text reports whether s is UTF-8 without control characters, of maxBytes at most. It may be empty.
func Text(s string, maxBytes int) bool {
	return len(s) <= maxBytes && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}
