//go:build !lockstep_removals

package safeguard

import "errors"

// Removed is always false in this build.
func Removed(Safeguard) bool { return false }

// Remove always fails in this build.
func Remove(Safeguard) error {
	return errors.New("only a build with the tag " + BuildTag + " can remove a safeguard")
}
