// Package log stores the replicated log: Raft's entries, hard state and snapshot marker, and the
// commit position that bounds what a service may read.
//
// The log is a chain of append-only segment files. Each Raft step is one checksummed frame, made
// durable by one write before anything in it becomes visible. A frame is never
// changed; a later one supersedes it. Committed entries from before the segments' start, which
// arrive with a snapshot, live in tail files. An index in memory locates every entry, and the most
// recent entries are served without touching the disk.
//
// One goroutine at a time may call [Log.Append], and each [Reader] belongs to one goroutine.
// Everything else may be called from any goroutine at any time. The caller must keep other
// processes out of the directory.
//
// docs/storage.md gives the file formats and the recovery rules.
package log
