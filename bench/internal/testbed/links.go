package testbed

import (
	"fmt"
	"net"
	"runtime"

	"github.com/lockstep-rsm/lockstep/cluster"
)

// delayedAddress is where the members reach a peer port through its delay line. A node can listen at
// another host than the one it is known by, but not at another port.
func delayedAddress(peerAddress string) string {
	host, port, _ := net.SplitHostPort(peerAddress) // cluster.LoadConfig has checked it
	if runtime.GOOS == "linux" {
		ip := net.ParseIP(host).To4()
		ip[1] += 64 // beyond the hosts that testkit.MoveToOwnLoopback gives out
		return net.JoinHostPort(ip.String(), port)
	}
	return net.JoinHostPort("::1", port) // the only other loopback address
}

// startDelayLines puts one before each member's peer port. They end with the cluster's context.
func (c *Cluster) startDelayLines() error {
	config, err := cluster.LoadConfig(c.files.Nodes[0])
	if err != nil {
		return err
	}
	for _, m := range config.Members {
		if m.PeerAddress == "" {
			continue
		}
		listener, err := net.Listen("tcp", delayedAddress(m.PeerAddress))
		if err != nil {
			return fmt.Errorf("delay the links to node %d: %w", m.ID, err)
		}
		line := delayLine{target: m.PeerAddress, oneWay: c.config.LinkDelay / 2, running: &c.delayLines}
		c.delayLines.Go(func() { line.serve(c.ctx, listener) })
	}
	return nil
}

// useDelayLines has a node dial the others, and be known to them, at their delay lines.
func useDelayLines(config *cluster.Config) {
	config.ListenHost, _, _ = net.SplitHostPort(config.Members[0].ClientAddress) // all have the same host
	for i, m := range config.Members {
		if m.PeerAddress != "" {
			config.Members[i].PeerAddress = delayedAddress(m.PeerAddress)
		}
	}
}
