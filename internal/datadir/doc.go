// Package datadir is a node's data directory: where its files are, whose it is, and the small records that it keeps.
//
// A [Layout] only names paths. A [Dir] is a directory that this process has locked in order to change it, and a
// [View] is one, or a backup, that is open for reading. Package cluster, the lockstep command and the torture share it.
package datadir
