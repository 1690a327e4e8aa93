//go:build lockstep_removals

package safeguard

var removed Safeguard

// Removed reports whether Remove has been called for s.
func Removed(s Safeguard) bool { return s == removed }

// Remove takes a safeguard out of the whole process. It must be called before any node starts.
func Remove(s Safeguard) error {
	removed = s
	return nil
}
