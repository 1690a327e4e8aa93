package wire

import (
	"encoding/json"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// CommandLocate takes a LocatorRequest. Any node answers it, with or without a quorum.
const CommandLocate = "locate"

// The kinds of LocatorRequest that every node has.
const (
	// KindServer takes a ServerRequest, and gives a ServerLocation.
	KindServer = "server"
	// KindPeer takes nothing, and gives a PeerLocation.
	KindPeer = "peer"
	// KindSite takes a SiteView, the asker's own or an empty one, and gives that of the node.
	KindSite = "site"
)

const (
	// MaxLocatorBody leaves room for the rest of a request in a connection's first frame.
	MaxLocatorBody = 3 << 10
	// MaxLocatorAnswer bounds the JSON of an answer.
	MaxLocatorAnswer = 1 << 20
)

// LocatorRequest is a question for a node's locator.
type LocatorRequest struct {
	Kind string `json:"kind"`
	// Incarnation is checked if it is given.
	Incarnation lockstep.Incarnation `json:"incarnation,omitempty"`
	Body        json.RawMessage      `json:"body,omitempty"`
}

// ServerRequest is a client's wish for a replica.
type ServerRequest struct {
	// Group and Zone, where they are set, leave out all other replicas.
	Group string `json:"group,omitempty"`
	Zone  string `json:"zone,omitempty"`
	// Reader says that the client is about to connect to the first replica. The locator counts that as load
	// until the replica next reports, so that a crowd is not all sent to one.
	Reader bool `json:"reader,omitempty"`
}

// ServerLocation answers a ServerRequest. All but the View is as the node knows it now, which without a
// leader can be newer than any view.
type ServerLocation struct {
	View lockstep.View `json:"view"`
	// Leader is an address, or empty if the node knows of no leader.
	Leader string `json:"leader"`
	// Locators has every member's address.
	Locators []string `json:"locators"`
	// Heartbeat is how often the cluster's nodes speak on an idle connection, and want to be spoken to.
	Heartbeat time.Duration `json:"heartbeat_ns"`
	// Replicas has those that are caught up, the least loaded first.
	Replicas []Replica `json:"replicas"`
}

// Replica is a member that can serve streams and queries.
type Replica struct {
	ID      lockstep.MemberID `json:"id"`
	Address string            `json:"address"`
	// Load counts its clients' connections.
	Load int64 `json:"load"`
}

// PeerLocation is what a node needs to know of a cluster before it has reached any member's peer port.
type PeerLocation struct {
	View lockstep.View `json:"view"`
	// Member has answered. Leader is 0 if that knows of none.
	Member   lockstep.MemberID   `json:"member"`
	Leader   lockstep.MemberID   `json:"leader"`
	Founders []lockstep.MemberID `json:"founders"`
	// Peers has every member, in id order.
	Peers    []Announcement `json:"peers"`
	Settings SharedSettings `json:"settings"`
}

// SharedSettings are those of a node's config that should be alike on all members.
type SharedSettings struct {
	ElectionTimeout time.Duration     `json:"election_timeout_ns"`
	SessionTimeout  time.Duration     `json:"session_timeout_ns"`
	StallTimeout    time.Duration     `json:"stall_timeout_ns"`
	SnapshotBytes   int64             `json:"snapshot_bytes"`
	PreferredLeader lockstep.MemberID `json:"preferred_leader"`
	Limits          lockstep.Limits   `json:"limits"`
}

// SiteView is what two sites tell each other.
type SiteView struct {
	// Site is where the node that speaks stands.
	Site string        `json:"site"`
	View lockstep.View `json:"view"`
}
