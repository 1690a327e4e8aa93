//go:build !(linux || darwin || freebsd || netbsd || openbsd)

package disk

func lockHandle(uintptr) error  { return nil }
func shareHandle(uintptr) error { return nil }
func unlockHandle(uintptr)      {}
