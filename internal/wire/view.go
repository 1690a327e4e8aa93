package wire

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

const (
	// MaxViewMembers bounds the members in anything that is heard from another node.
	MaxViewMembers = 64
	// MaxGroups bounds the groups of one member.
	MaxGroups       = 8
	maxAddressBytes = 300
)

// Announcement is where a member says that it listens. Of two by one member, that of the higher Generation holds.
type Announcement struct {
	ID lockstep.MemberID `json:"id"`
	// Generation is 0 for what the member has not said itself.
	Generation uint64 `json:"generation"`
	Client     string `json:"client_address"`
	Peer       string `json:"peer_address,omitempty"`
	lockstep.Labels
}

var labelForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

// CheckLabel refuses what cannot name a site, a zone, a group or a kind of request.
func CheckLabel(key, label string) error {
	if !labelForm.MatchString(label) {
		return settings.Bad(key, "%.80q is not a name of 1 to 63 letters, digits, '-', '_' and '.' that starts with a letter or a digit", label)
	}
	return nil
}

// IsAddress reports whether members will take an address from each other. They show it as it is, so it is plain ASCII.
func IsAddress(address string) bool {
	_, err := settings.CheckAddress("", address)
	return err == nil && len(address) <= maxAddressBytes && !strings.ContainsFunc(address, func(r rune) bool { return r <= ' ' || r > '~' })
}

// CheckLabels names a fault by the key that it has in a node's config.
func CheckLabels(l lockstep.Labels) error {
	if len(l.Groups) > MaxGroups {
		return settings.Bad("groups", "a node may be in %d at most", MaxGroups)
	}
	for i, group := range l.Groups {
		if err := CheckLabel(fmt.Sprintf("groups[%d]", i), group); err != nil {
			return err
		}
	}
	for _, field := range [][2]string{{"site", l.Site}, {"zone", l.Zone}} {
		if err := CheckLabel(field[0], field[1]); err != nil && field[1] != "" {
			return err
		}
	}
	return nil
}

// CheckView is for a view that has come from elsewhere.
func CheckView(v lockstep.View) error {
	if len(v.Members) > MaxViewMembers || len(v.Cluster) > maxAddressBytes {
		return fmt.Errorf("%w: a view has %d members and a name of %d bytes", ErrMalformed, len(v.Members), len(v.Cluster))
	}
	for _, m := range v.Members {
		if err := (Announcement{ID: m.ID, Client: m.Address, Labels: m.Labels}).Check(); err != nil {
			return err
		}
	}
	return nil
}

// Check is for an announcement that has come from elsewhere.
func (a Announcement) Check() error {
	if a.ID == 0 {
		return fmt.Errorf("%w: a member has no id", ErrMalformed)
	}
	for _, address := range []string{a.Client, a.Peer} {
		if address != "" && !IsAddress(address) {
			return fmt.Errorf("%w: member %d has the address %.80q", ErrMalformed, a.ID, address)
		}
	}
	if err := CheckLabels(a.Labels); err != nil {
		return fmt.Errorf("%w: member %d: %w", ErrMalformed, a.ID, err)
	}
	return nil
}
