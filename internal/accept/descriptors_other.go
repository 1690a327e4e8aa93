//go:build !unix

package accept

import "net"

func descriptor(net.Conn) (number, limit int64, known bool) { return 0, 0, false }
