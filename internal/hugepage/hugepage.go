// Package hugepage allocates large buffers on transparent huge pages, where the system has them. Such a buffer takes
// fewer page faults and TLB entries, and a disk gets it as one piece of memory rather than hundreds.
package hugepage

// MinBytes is the smallest buffer that gets huge pages. A smaller one would waste too much of its page.
const MinBytes = 256 << 10

// Bytes returns n zero bytes, which the garbage collector frees as usual.
//
// On Linux, from MinBytes on, the capacity is rounded up to a multiple of 2 MiB, and the collector counts 2 MiB more
// than that. It costs two system calls, so it is for buffers that are kept.
func Bytes(n int) []byte {
	if n < MinBytes {
		return make([]byte, n)
	}
	return allocate(n)
}
