package lockstep

import "slices"

// View is who a cluster's members are, where, and who leads. Only a leader issues one. It holds nothing that
// changes while the cluster just runs, and is never changed in place.
type View struct {
	// Cluster is the cluster's name.
	Cluster string `json:"cluster"`
	// Incarnation holds, despite its name, the cluster id. A cluster that is formatted again has the same one.
	Incarnation Incarnation `json:"incarnation"`
	// History is the incarnation that sessions and cursors carry. It is new after every format and restore.
	History Incarnation `json:"history"`
	// Version orders the views of one history, from whichever nodes they come, and two of one version are
	// the same. The exception is 0, which is a node's guess before it has heard of any.
	Version uint64 `json:"version"`
	// Term is the one in which the view was issued.
	Term Term `json:"term"`
	// Leader issued the view. It may have failed since.
	Leader MemberID `json:"leader"`
	// Members is in id order.
	Members []ViewMember `json:"members"`
}

// SameHistory reports whether the versions of two views can be compared.
func (v View) SameHistory(other View) bool {
	return v.Cluster == other.Cluster && v.Incarnation == other.Incarnation && v.History == other.History
}

// Member returns the member of an id, or the zero value if there is none.
func (v View) Member(id MemberID) ViewMember {
	if i := slices.IndexFunc(v.Members, func(m ViewMember) bool { return m.ID == id }); i >= 0 {
		return v.Members[i]
	}
	return ViewMember{}
}

// Addresses returns the members' client addresses, as far as they are known.
func (v View) Addresses() (addresses []string) {
	for _, m := range v.Members {
		if m.Address != "" {
			addresses = append(addresses, m.Address)
		}
	}
	return addresses
}

// ViewMember is one member in a View.
type ViewMember struct {
	// ID is the member's id.
	ID MemberID `json:"id"`
	// Address is where it listens for clients. It is empty if none is known.
	Address string `json:"address"`
	// Voter says that it counts towards a majority.
	Voter bool `json:"voter"`
	// Labels are the site, zone and groups in its config.
	Labels
}

// Labels say where a member stands, and which readers it is meant for.
type Labels struct {
	// Site names the place where it stands, such as a data centre.
	Site string `json:"site,omitempty"`
	// Zone and Groups are names by which a client may choose among the replicas.
	Zone   string   `json:"zone,omitempty"`
	Groups []string `json:"groups,omitempty"`
}

// Equal compares all fields.
func (l Labels) Equal(other Labels) bool {
	return l.Site == other.Site && l.Zone == other.Zone && slices.Equal(l.Groups, other.Groups)
}
