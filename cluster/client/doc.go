// Package client talks to a Lockstep cluster.
//
// A [Session] delivers each message to the service once and in order, and each reply to its caller
// once and in order. It finds the leader, reconnects and sends again by itself, through failovers and
// restarts. When it cannot go on, a [ClosedError] says why, and which messages have an unknown outcome.
//
// Any goroutine may call any method, except that only one at a time may receive if ReceiveBatch is
// used. Send and Call copy the message. Receive and Call return memory that the caller owns;
// ReceiveBatch lends it until the next receive.
//
// Replies wait in bounded buffers. A client that never receives them will in the end block in Send
// and Call, and is then closed as a slow consumer.
//
// The types that other packages share are aliases. Their fields are documented in package lockstep, at the
// module's root: try "go doc lockstep.MemberStatus".
package client
