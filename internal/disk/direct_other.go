//go:build !linux

package disk

import "errors"

// SetDirect is for Linux only.
func SetDirect(uintptr, bool) error { return errors.ErrUnsupported }
