//go:build unix

package accept

import (
	"math"
	"net"
	"syscall"
)

func descriptor(conn net.Conn) (number, limit int64, known bool) {
	var files syscall.Rlimit
	socket, isSocket := conn.(syscall.Conn)
	if !isSocket || syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return 0, 0, false
	}
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { number = int64(fd) })
	}
	return number, int64(min(files.Cur, math.MaxInt32)), err == nil
}
