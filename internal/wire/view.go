package wire

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

const (
	// MaxViewMembers bounds the members in anything that is heard from another node.
	MaxViewMembers = 64
	// MaxGroups bounds the groups of one member.
	MaxGroups       = 8
	maxAddressBytes = 300
)

// View is who a cluster's members are, where, and who leads. Only a leader issues one. It holds nothing that
// changes while the cluster just runs, and is never changed in place.
type View struct {
	Cluster string `json:"cluster"`
	// Incarnation is that of the data directories. A cluster that is formatted again has the same one, but not the
	// same History, which is the incarnation that sessions and cursors carry.
	Incarnation ids.Incarnation `json:"incarnation"`
	History     ids.Incarnation `json:"history"`
	// Version orders the views of one history, from whichever nodes they come, and two of one version are
	// the same. The exception is 0, which is a node's guess before it has heard of any.
	Version uint64   `json:"version"`
	Term    ids.Term `json:"term"`
	// Leader issued the view. It may have failed since.
	Leader ids.Member `json:"leader"`
	// Members is in id order.
	Members []ViewMember `json:"members"`
}

// ViewMember is one member in a View.
type ViewMember struct {
	ID ids.Member `json:"id"`
	// Address is for clients. It is empty if none is known.
	Address string `json:"address"`
	Voter   bool   `json:"voter"`
	Labels
}

// Labels say where a member stands, and which readers it is meant for.
type Labels struct {
	Site   string   `json:"site,omitempty"`
	Zone   string   `json:"zone,omitempty"`
	Groups []string `json:"groups,omitempty"`
}

// Announcement is where a member says that it listens. Of two by one member, that of the higher Generation holds.
type Announcement struct {
	ID ids.Member `json:"id"`
	// Generation is 0 for what the member has not said itself.
	Generation uint64 `json:"generation"`
	Client     string `json:"client_address"`
	Peer       string `json:"peer_address,omitempty"`
	Labels
}

// SameHistory reports whether the versions of two views can be compared.
func (v View) SameHistory(other View) bool {
	return v.Cluster == other.Cluster && v.Incarnation == other.Incarnation && v.History == other.History
}

// Member is zero for an id that is no member's.
func (v View) Member(id ids.Member) ViewMember {
	if i := slices.IndexFunc(v.Members, func(m ViewMember) bool { return m.ID == id }); i >= 0 {
		return v.Members[i]
	}
	return ViewMember{}
}

// Addresses has every member's that is known.
func (v View) Addresses() (addresses []string) {
	for _, m := range v.Members {
		if m.Address != "" {
			addresses = append(addresses, m.Address)
		}
	}
	return addresses
}

// Equal compares all fields.
func (l Labels) Equal(other Labels) bool {
	return l.Site == other.Site && l.Zone == other.Zone && slices.Equal(l.Groups, other.Groups)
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

// Check names a fault by the key that it has in a node's config.
func (l Labels) Check() error {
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

// Check is for a view that has come from elsewhere.
func (v View) Check() error {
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
	if err := a.Labels.Check(); err != nil {
		return fmt.Errorf("%w: member %d: %w", ErrMalformed, a.ID, err)
	}
	return nil
}
