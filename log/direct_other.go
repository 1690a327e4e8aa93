//go:build !linux

package log

import "errors"

func setDirect(uintptr, bool) error { return errors.ErrUnsupported }
