package lookup

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// MaxAddresses is the most that a source may give.
const MaxAddresses = 64

// A name's last label is never a number, which keeps out times of day and IP addresses that lack a part.
var namePattern = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]*\.)*[a-z0-9_-]*[a-z_][a-z0-9_-]*\.?$`)

func isName(host string) bool { return len(host) <= 254 && namePattern.MatchString(host) }

// canonical returns the one spelling of a host:port.
func canonical(address string) (string, error) {
	host, port, splitErr := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(port, 10, 16)
	ip, ipErr := netip.ParseAddr(host)
	host = strings.ToLower(host)
	switch {
	case splitErr != nil && isHost(address):
		return "", fmt.Errorf("%.80q has no port; write it as in node1.example:7400 or [fd00::1]:7400", address)
	case splitErr != nil || (ipErr != nil && !isName(host)):
		return "", fmt.Errorf("%.80q is not an address such as node1.example:7400", address)
	case portErr != nil || number == 0:
		return "", fmt.Errorf("the port of %.80q is not a number from 1 to 65535", address)
	case ip.IsUnspecified():
		return "", fmt.Errorf("%.80q is an address to listen on, and not one to connect to", address)
	case ipErr == nil:
		host = ip.Unmap().String()
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

// isHost reports whether a word is more likely a host than a title.
func isHost(word string) bool {
	_, err := netip.ParseAddr(strings.Trim(word, "[]"))
	word = strings.TrimSuffix(strings.ToLower(word), ".")
	return err == nil || word == "localhost" || (isName(word) && strings.ContainsAny(word, ".0123456789"))
}

// tidy makes a list of what a source gave: sorted, so that a change of order is no change.
func tidy(given []string) ([]string, error) {
	list := make([]string, len(given))
	for i, address := range given {
		var err error
		if list[i], err = canonical(address); err != nil {
			return nil, err
		}
	}
	slices.Sort(list)
	list = slices.Compact(list)
	switch {
	case len(list) == 0:
		return nil, errors.New("it has no address such as node1.example:7400")
	case len(list) > MaxAddresses:
		return nil, fmt.Errorf("it has %d addresses, and may have %d at most", len(list), MaxAddresses)
	}
	return list, nil
}
