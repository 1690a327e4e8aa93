// Package confirm decides how much of a replica's output may leave its node.
//
// Each replica keeps a running digest of its output, and votes with it after every entry. An entry is confirmed
// once a majority of the voters has voted for one digest there. Digests chain, so that confirms all before it too.
// A replica releases its output up to the last confirmed entry at which its own digest agrees. If it disagrees,
// it has diverged.
//
// A vote may have helped to release output on another member, so it binds its member across a restart. One whose
// replay contradicts an earlier vote casts no further vote until the others show which of the two was right.
//
// Nothing here has a goroutine, a clock or I/O.
package confirm
