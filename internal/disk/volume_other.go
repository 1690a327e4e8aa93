//go:build !linux

package disk

func isMountPoint(uintptr) bool { return false }
