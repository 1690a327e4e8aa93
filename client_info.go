package lockstep

import (
	"cmp"
	"time"
)

// ClientKind is what a client does with its connection.
type ClientKind string

// The kinds of client.
const (
	// KindSession sends messages. It lasts through reconnections, and has an id.
	KindSession ClientKind = "session"
	// KindReader queries or subscribes.
	KindReader ClientKind = "reader"
	// KindWatcher watches live values or the view.
	KindWatcher ClientKind = "watcher"
)

// ClientState is how a client is doing.
type ClientState string

// The states of a client. A reader or a watcher is always StateConnected.
const (
	// StateConnected has a connection, and nothing holds it back.
	StateConnected ClientState = "connected"
	// StateThrottled has messages that wait, because its principal is past a limit on its rate.
	StateThrottled ClientState = "throttled"
	// StateBlocked has so many unacked replies that its messages wait.
	StateBlocked ClientState = "blocked"
	// StateAway has no connection, and the service has not yet been told of a disconnect.
	StateAway ClientState = "away"
	// StateDisconnected has been silent for its disconnect timeout, and may resume until it expires.
	StateDisconnected ClientState = "disconnected"
	// StateClosing has been closed, and stays until its client has acked that or has expired.
	StateClosing ClientState = "closing"
)

// ClientInfo describes one session, reader or watcher.
type ClientInfo struct {
	// Kind is what it does.
	Kind ClientKind `json:"kind"`
	// ID is a session's id, and 0 for the other kinds.
	ID SessionID `json:"id,omitempty"`
	// Name is a session's or a watcher's own name, or the stream that a reader follows. It may be empty.
	Name string `json:"name"`
	// Principal is who it is. It is empty where nobody is authenticated.
	Principal string `json:"principal"`
	// Address is where its connection comes from. For a session without one, it is the last that the leader has seen, if any.
	Address string `json:"address"`
	// Member is the node that serves it.
	Member MemberID `json:"member"`
	// State is how it is doing.
	State ClientState `json:"state"`
	// Rate and ByteRate are for a second, over the last few: a session's messages, a reader's events and answers, or a
	// watcher's updates.
	Rate     float64 `json:"rate"`
	ByteRate float64 `json:"byte_rate"`
	// UnackedBytes is the size of a session's replies that it has not acked.
	UnackedBytes int64 `json:"unacked_bytes"`
	// LastAck is when the node last saw it ack a reply or an update. It is zero if the node has seen none.
	LastAck time.Time `json:"last_ack,omitzero"`
}

// BusiestFirst orders clients by their rate, and then by their unacked bytes. It is for slices.SortFunc.
func BusiestFirst(a, b ClientInfo) int {
	return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(b.UnackedBytes, a.UnackedBytes), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Address, b.Address))
}
