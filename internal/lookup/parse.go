package lookup

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxTextBytes bounds a member file, and an address server's answer.
	maxTextBytes = 64 << 10
	delimiters   = ",;\t|"
)

var (
	lineEnd   = regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]")
	comment   = regexp.MustCompile(`#|(^|\s)//`)
	jsonList  = regexp.MustCompile(`^\s*\[\s*["\]]`)
	hostAndNo = regexp.MustCompile(`[^:]:[0-9]`)
	timeOfDay = regexp.MustCompile(`^\(?([0-9-]+T)?[0-9]{1,2}:[0-9]{2}`)
)

// parse reads a member file. Before is the last good list, if there is one.
func parse(data []byte, before []string) ([]string, error) {
	if len(data) > maxTextBytes {
		return nil, fmt.Errorf("it may have %d bytes at most", maxTextBytes)
	}
	data, _, err := transform.Bytes(encoding.BOMOverride(encoding.UTF8.NewDecoder()), data)
	text := string(data)
	if err != nil || strings.ContainsRune(text, 0) {
		return nil, errors.New("it has zero bytes, so it is half-written, or is not text in UTF-8 or in UTF-16 with a byte-order mark")
	}
	var found []string
	if jsonList.MatchString(text) {
		if err := json.Unmarshal(data, &found); err != nil {
			return nil, fmt.Errorf("it starts as a JSON list of addresses, and is not one: %w", err)
		}
		return tidy(found)
	}
	var header *table
	lines := lineEnd.Split(text, -1)
	for i, line := range lines {
		if at := comment.FindStringIndex(line); at != nil && !header.quotes(line[:at[0]]) {
			line = line[:at[0]]
		}
		words := wordsOf(line)
		if len(words) == 0 {
			continue
		}
		if len(found) == 0 && isTitle(words) {
			// What follows a header is a row, however much it looks like a title.
			if t := tableOf(line); t != nil {
				header = t
				continue
			} else if header == nil {
				continue
			}
		}
		row, err := addressesOf(line, words, header)
		found = append(found, row...)
		if err == nil && i == len(lines)-1 {
			err = checkWhole(lines[i], found, before)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	return tidy(found)
}

// wordsOf drops separators, quotes, a list's bullets and a table's rules.
func wordsOf(line string) []string {
	words := strings.FieldsFunc(line, func(r rune) bool {
		return unicode.IsSpace(r) || unicode.In(r, unicode.Quotation_Mark, unicode.Cf) || strings.ContainsRune(delimiters+"\x1a", r)
	})
	return slices.DeleteFunc(words, func(word string) bool { return strings.Trim(word, "-=*•") == "" })
}

// isTitle is false for whatever may be a mistyped address, which must not be passed over in silence.
func isTitle(words []string) bool {
	if isHost(words[0]) && (len(words) == 1 || (len(words) == 2 && strings.Trim(words[1], ":0123456789") == "")) {
		return false
	}
	return !slices.ContainsFunc(words, func(word string) bool {
		host := strings.TrimSuffix(word, ":")
		if i := strings.LastIndexByte(host, ':'); i > 0 && isHost(host[:i]) {
			return true
		}
		return net.ParseIP(host) != nil || (hostAndNo.MatchString(word) && !timeOfDay.MatchString(word)) || (len(words) <= 2 && host != word && isHost(host))
	})
}

func addressesOf(line string, words []string, header *table) (row []string, err error) {
	if header != nil && !header.single {
		if words, err = header.address(line); err != nil {
			return nil, err
		}
	}
	for _, word := range words {
		address, err := canonical(word)
		if err != nil {
			return nil, err
		}
		row = append(row, address)
	}
	return row, nil
}

// checkWhole judges a last line that has no line end. A port that has been cut short is still a number, but
// it is then the start of one that other members have, or had.
func checkWhole(line string, found, before []string) error {
	last := found[len(found)-1]
	_, port, _ := net.SplitHostPort(last)
	if !strings.HasSuffix(line, port) || slices.Contains(before, last) {
		return nil
	}
	for _, other := range slices.Concat(found, before) {
		if _, whole, _ := net.SplitHostPort(other); whole != port && strings.HasPrefix(whole, port) {
			return fmt.Errorf("%q seems half-written; if it is whole, put a line end after it", last)
		}
	}
	return nil
}
