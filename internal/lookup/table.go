package lookup

import (
	"encoding/csv"
	"fmt"
	"net"
	"slices"
	"strings"
	"unicode"
)

// table is what a header says of the rows below it.
type table struct {
	// delimiter is a space for columns that are set apart by any white space.
	delimiter rune
	// port is -1 if the port is in the host's column.
	host, port int
	// single is set if there is no other column. A row may then have any number of addresses.
	single bool
}

// addressColumns is in order of preference.
var addressColumns = []string{"clientaddress", "clientaddr", "client", "address", "addr", "hostport", "endpoint", "seed", "host", "hostname", "ipaddress", "ip"}

// tableOf returns nil unless a line is a header, one of whose columns has the addresses.
func tableOf(line string) *table {
	t := &table{delimiter: ' ', host: -1}
	if i := strings.IndexAny(line, delimiters); i >= 0 {
		t.delimiter = rune(line[i])
	}
	names := t.cells(line)
	for i, name := range names {
		names[i] = strings.Map(func(r rune) rune {
			if unicode.IsLetter(r) {
				return unicode.ToLower(r)
			}
			return -1
		}, name)
	}
	for _, name := range slices.Backward(addressColumns) {
		if i := slices.Index(names, name); i >= 0 {
			t.host = i
		}
	}
	t.port = slices.Index(names, "clientport")
	if t.port < 0 {
		t.port = slices.Index(names, "port")
	}
	// Words with spaces between are a title, such as "Address list", unless another of them is a column's name too.
	isColumn := func(name string) bool {
		return name != "" && name != names[t.host] && (t.delimiter != ' ' || slices.Contains([]string{"id", "name", "port", "clientport", "peer", "peeraddress", "zone"}, name))
	}
	t.single = len(wordsOf(line)) == 1
	if t.host < 0 || (!t.single && !slices.ContainsFunc(names, isColumn)) {
		return nil
	}
	return t
}

func (t *table) cells(line string) []string {
	if t.delimiter == ' ' {
		return strings.Fields(line)
	}
	r := csv.NewReader(strings.NewReader(line))
	r.Comma, r.LazyQuotes, r.TrimLeadingSpace = t.delimiter, true, t.delimiter != '\t'
	cells, _ := r.Read() // with lazy quotes, only an empty line fails
	return cells
}

// quotes reports whether the start of a row ends within a quoted cell.
func (t *table) quotes(start string) bool { return t != nil && strings.Count(start, `"`)%2 == 1 }

func (t *table) address(line string) ([]string, error) {
	cells := t.cells(line)
	cell := func(i int) []string {
		if i < 0 || i >= len(cells) {
			return nil
		}
		return wordsOf(cells[i])
	}
	host, port := cell(t.host), cell(t.port)
	if len(host) == 0 {
		return nil, fmt.Errorf("%.80q has nothing in column %d, where the header puts the address", line, t.host+1)
	}
	if _, _, err := net.SplitHostPort(host[0]); err != nil && len(host) == 1 && len(port) == 1 {
		return []string{net.JoinHostPort(strings.Trim(host[0], "[]"), port[0])}, nil
	}
	return host, nil
}
