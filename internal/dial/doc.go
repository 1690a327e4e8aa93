// Package dial is the one way to reach the client port of a node, for clients and for other nodes alike.
//
// A [Dialer] opens a connection to one address: it connects, shakes hands, presents credentials and sends the first
// request. A [Search] tries address after address until one serves. [Classify] says what each failure means for it.
package dial
