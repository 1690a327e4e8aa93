package batch

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxNameBytes bounds a principal, and the name of a session.
const MaxNameBytes = 256

// IsPlainName is the rule for the names that users choose for sessions, streams and watchers: UTF-8 without control
// characters, of maxBytes at most. It allows the empty name.
func IsPlainName(name string, maxBytes int) bool {
	return len(name) <= maxBytes && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

// ReservedPrefix starts the names of the values that are Lockstep's own.
const ReservedPrefix = "lockstep."

// CheckConfigName refuses what cannot be the name of a value. A name that passes is safe to print.
func CheckConfigName(name string) error {
	// One principal's limit ends in that principal's name, which is escaped as in a URL's path.
	if key, principal, found := strings.Cut(name, "/"); found && strings.HasPrefix(key, ReservedPrefix) && len(principal) <= 3*MaxNameBytes &&
		!strings.ContainsFunc(principal, func(r rune) bool { return r <= ' ' || r > '~' }) {
		name = key
	}
	plain := func(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' }
	foreign := func(r rune) bool { return !plain(r) && !strings.ContainsRune("._-/:", r) }
	if name == "" || len(name) > MaxConfigNameBytes || !plain(rune(name[0])) || strings.ContainsFunc(name, foreign) {
		return fmt.Errorf("%.128q is not a name: one has 1 to %d ASCII letters, digits and ._-/: and starts with a letter or digit", name, MaxConfigNameBytes)
	}
	return nil
}
