//go:build !removable_safeguards

package safeguard

import "errors"

// Removed is always false in this build.
func Removed(Safeguard) bool { return false }

// Remove fails in this build, unless s is empty.
func Remove(s Safeguard) error {
	if s == "" {
		return nil
	}
	return errors.New("only a build with the tag " + BuildTag + " can remove a safeguard")
}
