// Package trading is the exchange's vocabulary, which the service and its clients share: orders, the
// reports that answer them, and what is published. The values of its constants are in logs, snapshots
// and streams: never renumber them.
package trading
