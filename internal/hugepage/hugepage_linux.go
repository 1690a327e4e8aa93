package hugepage

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const pageBytes = 2 << 20

func allocate(n int) []byte {
	size := (n + pageBytes - 1) / pageBytes * pageBytes
	padded := make([]byte, size+pageBytes)
	skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(padded))) % pageBytes)
	pages := padded[skip : skip+size : skip+size]
	// A kernel without huge pages refuses the advice, and the buffer is as good as any other.
	if unix.Madvise(pages, unix.MADV_HUGEPAGE) == nil {
		// Memory that the heap has used before is on small pages. Once they are dropped, the first touch brings a huge one.
		_ = unix.Madvise(pages, unix.MADV_DONTNEED)
	}
	return pages[:n]
}
