package peers

import (
	"fmt"
	"net"
)

// freeAddresses returns n distinct loopback addresses that were free a moment
// ago. The network is "tcp" or "udp".
func freeAddresses(network string, n int) ([]string, error) {
	addresses := make([]string, n)
	for i := range addresses {
		// Each socket stays open until the last is bound, so no port comes twice.
		if network == "udp" {
			conn, err := net.ListenPacket(network, "127.0.0.1:0")
			if err != nil {
				return nil, fmt.Errorf("find a free port: %w", err)
			}
			defer conn.Close()
			addresses[i] = conn.LocalAddr().String()
			continue
		}
		listener, err := net.Listen(network, "127.0.0.1:0")
		if err != nil {
			return nil, fmt.Errorf("find a free port: %w", err)
		}
		defer listener.Close()
		addresses[i] = listener.Addr().String()
	}
	return addresses, nil
}
