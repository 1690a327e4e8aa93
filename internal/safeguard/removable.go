//go:build removable_safeguards

package safeguard

import (
	"fmt"
	"slices"
)

var removed Safeguard

// Removed reports whether Remove has been called for s.
func Removed(s Safeguard) bool { return s == removed }

// Remove takes a safeguard out of the whole process, and puts any other back. No node may be running.
func Remove(s Safeguard) error {
	if all := []Safeguard{Fsync, Fence, CommitBound, DuplicateCheck, Confirmation, Doubt}; s != "" && !slices.Contains(all, s) {
		return fmt.Errorf("there is no safeguard %q; there are %q", s, all)
	}
	removed = s
	return nil
}
