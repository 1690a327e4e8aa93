//go:build unix && (!linux || race)

package socket

import "syscall"

// The race detector takes syscall.Write and syscall.Read for a hand-over between goroutines. Users' tests rely on that.

const hasRawIO = true

func read(fd uintptr, into []byte) (int, error) { return syscall.Read(int(fd), into) }

// vector joins small parts, which would otherwise be a packet each.
type vector []byte

const joinBytes = 4 << 10

// write returns how many bytes the socket has taken, which is 0 after any error.
func (v *vector) write(fd uintptr, parts [][]byte) int {
	bytes := parts[0]
	if len(bytes) < joinBytes {
		*v = (*v)[:0]
		for ; len(parts) > 0 && len(*v)+len(parts[0]) <= joinBytes; parts = parts[1:] {
			*v = append(*v, parts[0]...)
		}
		bytes = *v
	}
	n, _ := syscall.Write(int(fd), bytes)
	return max(n, 0)
}
