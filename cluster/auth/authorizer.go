package auth

import "context"

// Authorizer says what a principal may do. It is not asked about an admin's action for a principal that
// is no admin: that is always refused.
type Authorizer interface {
	// Authorize returns nil to allow a request. It is called as Authenticate is, with the same rules for errors.
	Authorize(ctx context.Context, r Request) error
}

// Request is what a principal asks to do.
type Request struct {
	// Principal is who asks.
	Principal Principal
	// Action is what it asks for.
	Action Action
	// Stream is set for ActionSubscribe.
	Stream string
	// Value is the name of a value of the live configuration or, if Prefix is set, the start of all the names that are read.
	Value  string
	Prefix bool
	// Kind is set for a request to the locator.
	Kind string
	// Granted is whether the built-in rules allow it.
	Granted bool
	// Recheck is set if the request was allowed before, and is still being served.
	Recheck bool
}

// Action is something that a client asks for.
type Action string

// The actions that any principal may be granted.
const (
	ActionSession    Action = "session"     // open or resume a session
	ActionQuery      Action = "query"       // put queries to the service
	ActionSubscribe  Action = "subscribe"   // read a stream
	ActionStatus     Action = "status"      // see a node's status
	ActionReadConfig Action = "read-config" // read or watch values of the live configuration
	ActionLocate     Action = "locate"      // put a public kind of request to the locator
)

// The actions that are for admins only.
const (
	ActionSnapshot      Action = "snapshot"       // have the members take a snapshot
	ActionTransfer      Action = "transfer"       // move the lead
	ActionSuspend       Action = "suspend"        // stop the cluster taking messages
	ActionResume        Action = "resume"         // end a suspension
	ActionShutdown      Action = "shutdown"       // stop every member
	ActionActivate      Action = "activate"       // put an application version in force
	ActionEvents        Action = "events"         // see the timeline and a node's log lines on its status page
	ActionChangeMembers Action = "change-members" // add, remove, promote or replace a member
	ActionChangeConfig  Action = "change-config"  // set or delete a value of the live configuration
	ActionWatchers      Action = "watchers"       // list who watches the configuration or the view
	ActionListClients   Action = "list-clients"   // list the sessions, readers and watchers
	ActionCloseSession  Action = "close-session"  // close a session, or all that a principal has open
	ActionListStreams   Action = "list-streams"   // list the streams, with their ranges and sizes
	ActionBackup        Action = "backup"         // copy all of the cluster's data
	ActionAcceptClock   Action = "accept-clock"   // have cluster time follow a step of the clocks
	ActionAcceptLoss    Action = "accept-loss"    // go on without entries that may have been lost
	ActionAdminLocate   Action = "admin-locate"   // put any other kind of request to the locator
)
