package trading

import (
	"bytes"
	"fmt"
	"strings"
)

// Symbol names an instrument, or cash. It is padded with zeros.
type Symbol [8]byte

var (
	// Cash is what prices are in. No instrument can have its symbol.
	Cash = Symbol{'C', 'A', 'S', 'H'}
	// Demo is listed from the start. An order that names no instrument is for it.
	Demo = Symbol{'D', 'E', 'M', 'O'}
)

// ParseSymbol takes letters in either case.
func ParseSymbol(text string) (Symbol, error) {
	var s Symbol
	copy(s[:], text)
	for i, c := range s {
		if 'a' <= c && c <= 'z' {
			s[i] -= 'a' - 'A'
		}
	}
	if !s.Valid() || len(s.String()) != len(text) {
		return Symbol{}, fmt.Errorf("%.40q is not a symbol: 1 to 8 letters, digits, dots and dashes, the first a letter or digit", text)
	}
	return s, nil
}

// Valid reports whether s is safe in a stream's name, a CSV cell and a terminal.
func (s Symbol) Valid() bool {
	text := bytes.TrimRight(s[:], "\x00")
	for i, c := range text {
		if (c < 'A' || c > 'Z') && (c < '0' || c > '9') && (i == 0 || c != '.' && c != '-') {
			return false
		}
	}
	return len(text) > 0
}

func (s Symbol) String() string { return string(bytes.TrimRight(s[:], "\x00")) }

// Anonymous is the account of sessions that have no principal, because their cluster authenticates nobody.
// Any other account has the name of the principal that owns it.
const Anonymous = ""

// MaxAccountName is the length of the longest name, in bytes.
const MaxAccountName = 64

// CheckAccountName allows only what stays plain text in a stream's name, a CSV cell, a spreadsheet and a terminal.
// It keeps to ASCII, so that no two names look alike, and because what package unicode calls a letter
// changes with the version of Go, on which replicas may differ.
func CheckAccountName(name string) error {
	valid := name != "" && len(name) <= MaxAccountName && !strings.HasSuffix(name, " ")
	for i, c := range name {
		valid = valid && ('a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || i > 0 && strings.ContainsRune(" ._-@:/", c))
	}
	if !valid {
		return fmt.Errorf("%.40q is not an account name: an ASCII letter or digit, then more of those, spaces and . _ - @ : /, in at most %d bytes",
			name, MaxAccountName)
	}
	return nil
}
