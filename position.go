package lockstep

// Position is the index of an entry in the replicated log. The first entry is 1, and 0 is before all.
type Position uint64

// CallPosition names one call of a hook, in all of the cluster's history. One entry of the log may call many hooks.
type CallPosition struct {
	// Entry is the log entry that made the call.
	Entry Position
	// Index counts the hooks that the entry has called, from 1.
	Index uint32
}

// After reports whether the call comes later than another.
func (p CallPosition) After(other CallPosition) bool {
	return p.Entry > other.Entry || (p.Entry == other.Entry && p.Index > other.Index)
}

// Term numbers the leaders' terms of office, as in Raft. At most one member leads in each.
type Term uint64
