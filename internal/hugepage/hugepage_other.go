//go:build !linux

package hugepage

func allocate(n int) []byte { return make([]byte, n) }
