package main

import (
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf16"

	"github.com/dustin/go-humanize/english"
)

// counted is a number and its noun, as in "1 image" and "2 images".
func counted[N int | int64 | uint64](n N, noun string) string {
	return fmt.Sprint(n, " ", english.PluralWord(int(min(n, 2)), noun, ""))
}

// writeJSON writes one line, in printable ASCII: JSON itself lets some of a terminal's control characters through.
func writeJSON(w io.Writer, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	line := make([]byte, 0, len(text)+1)
	for _, r := range string(text) {
		if r <= '~' {
			line = append(line, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	_, err = w.Write(append(line, '\n'))
	return err
}

// show prints a result as JSON or as text.
func show(w io.Writer, asJSON bool, result fmt.Stringer) error {
	if asJSON {
		return writeJSON(w, result)
	}
	_, err := io.WriteString(w, result.String())
	return err
}
