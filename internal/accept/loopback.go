package accept

import "net"

// BeyondLoopback judges the address that a socket really has, whatever name led to it.
func BeyondLoopback(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && !tcp.IP.IsLoopback()
}
