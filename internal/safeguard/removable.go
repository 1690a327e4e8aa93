//go:build removable_safeguards

package safeguard

var removed Safeguard

// Removed reports whether Remove has been called for s.
func Removed(s Safeguard) bool { return s == removed }

// Remove takes a safeguard out of the whole process, and puts any other back. No node may be running.
func Remove(s Safeguard) error {
	removed = s
	return nil
}
