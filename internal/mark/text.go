package mark

import (
	"strconv"
	"strings"
	"unicode"
)

// Clip returns valid UTF-8 that is cut after about maxBytes, and holds on to none of a longer text's memory.
func Clip(text string, maxBytes int) string {
	if len(text) > maxBytes {
		return strings.ToValidUTF8(text[:maxBytes], "") + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// Visible writes out, as Go's escapes, what a terminal or a browser would act on instead of showing. Tabs and
// line ends stay.
func Visible(text string) string {
	var visible strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) || r == '\n' || r == '\t' {
			visible.WriteRune(r)
		} else {
			visible.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return visible.String()
}
