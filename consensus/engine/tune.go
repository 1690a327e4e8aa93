package engine

import _ "unsafe" // for go:linkname

// Dragonboat makes a new slice for its unapplied entries whenever it has applied all but one, with room for 512 of them.
// With one message in flight that is 40 KB on each member for each message. The size is otherwise read only from a file in
// the working directory. A test fails with any other version of dragonboat, which may not have these variables.

//go:linkname entrySliceSize github.com/lni/dragonboat/v4/internal/raft.entrySliceSize
var entrySliceSize uint64

//go:linkname minEntrySliceSize github.com/lni/dragonboat/v4/internal/raft.minEntrySliceSize
var minEntrySliceSize uint64

func init() { entrySliceSize, minEntrySliceSize = 8, 2 }
