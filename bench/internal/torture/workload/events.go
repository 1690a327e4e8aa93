package workload

import (
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/service"
)

// The names of the hooks in a Call.
const (
	OnInit    = "init"
	OnOpen    = "open"
	OnMessage = "message"
	OnClose   = "close"
	OnTimer   = "timer"
	OnTerm    = "term"
	OnSelf    = "self"
	OnConfig  = "config"

	OnDisconnect = "disconnect"
	OnResume     = "resume"
)

// Call is one call of a hook, with all that it was given and did. It is the same on every replica.
type Call struct {
	Hook     string
	Position service.Position
	Time     int64
	Session  service.SessionID   `json:",omitzero"`
	Request  Request             `json:",omitzero"`
	Cause    service.CloseCause  `json:",omitzero"`
	Term     service.Term        `json:",omitzero"`
	Fired    Timer               `json:",omitzero"`
	Config   service.ConfigValue `json:",omitzero"`

	Offers []Offer     `json:",omitzero"`
	Events []Published `json:",omitzero"`
	ToSelf []Request   `json:",omitzero"`
	// Timers are those that it scheduled or, with no deadline, cancelled.
	Timers []Timer `json:",omitzero"`
	// Before and After are digests of every call so far, without this one and with it.
	Before, After uint64
}

// Offer is a reply that a session's outbox has taken.
type Offer struct {
	Session service.SessionID
	Reply   Reply
}

// Timer is a deadline in cluster time.
type Timer struct {
	ID       uint64
	Deadline int64
}

// Applied says that a replica has made a call.
type Applied struct {
	At     int64
	Member service.MemberID
	Call   Call
}

// Replaced says that a running node has been sent a snapshot, and has made a new service from it.
type Replaced struct{ Member service.MemberID }

// Image says that a member has stored an image.
type Image struct {
	Member       service.MemberID
	Name, Digest string
}

// Clock is what a node's clock shows at a time of history.Now, unless it has been stepped. So the
// checks know every clock, whatever happens to the machine's own.
func Clock(at int64) time.Time { return time.Unix(1_700_000_000, at) }

// Opened says that a client has been given a session.
type Opened struct {
	Client  string
	Session client.SessionID
	// Name is set for a named session, which is opened again by each holder.
	Name string `json:",omitzero"`
}

// Sent comes before a message is handed to a session.
type Sent struct {
	At      int64
	Session client.SessionID
	Request Request
}

// Confirmed says that a client has been told that its messages up to Number were applied.
type Confirmed struct {
	Session client.SessionID
	Number  uint64
	// ByCall is set if a Call told it so. That has then returned every reply to its message.
	ByCall bool
}

// Received says that a client has got a reply, from Call or else from Receive.
type Received struct {
	At      int64
	Session client.SessionID
	Reply   Reply
	ByCall  bool
}

// Ended is what a client was told at the end of its session. One that was killed or walked away has none.
type Ended struct {
	Session          client.SessionID
	Cause            client.CloseCause
	Applied, Unknown uint64
	RepliesLost      bool
}
