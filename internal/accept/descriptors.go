package accept

import (
	"log/slog"
	"net"
	"time"
)

// A node that cannot open a file has to stop, so connections must never take the last of the process's
// file descriptors. The system gives out the lowest number that is free. So it is enough to hang up on
// a connection whose number is near the limit: that needs no count, and takes into account whatever else
// the process has open.

// Rank is how close to the limit a connection may come, in shares of a sixteenth of it, of 8 to 256
// descriptors. The last shares are left to files and to a node's own dials.
type Rank int

// The ranks, each of which leaves room for the one before.
const (
	Peer Rank = iota + 4
	// Client is any connection to the client port.
	Client
	// NewSession leaves room for operators, and for sessions that come back.
	NewSession
)

// NetConn lets CanSpareDescriptor see through a stranger, as it does through TLS.
func (s *Stranger) NetConn() net.Conn { return s.Conn }

// CanSpareDescriptor reports whether the process can spare a connection's descriptor.
func CanSpareDescriptor(conn net.Conn, rank Rank) bool {
	number, limit, known := descriptor(unwrap(conn))
	return !known || number < limit-int64(rank)*min(max(limit/16, 8), 256)
}

// HasLowDescriptor reports whether a connection's descriptor is in the lower half. Connections that keep to it can never,
// however many they are, take what sessions need.
func HasLowDescriptor(conn net.Conn) bool {
	number, limit, known := descriptor(unwrap(conn))
	return !known || number < limit/2
}

func unwrap(conn net.Conn) net.Conn {
	for {
		wrapper, wraps := conn.(interface{ NetConn() net.Conn })
		if !wraps {
			return conn
		}
		conn = wrapper.NetConn()
	}
}

// GuardDescriptors returns a listener that hangs up on the connections that the process cannot afford. One
// goroutine may call its Accept.
func GuardDescriptors(listener net.Listener, rank Rank, logger *slog.Logger) net.Listener {
	return &guardedListener{Listener: listener, rank: rank, logger: logger}
}

type guardedListener struct {
	net.Listener
	rank     Rank
	logger   *slog.Logger
	warnedAt time.Time
}

func (l *guardedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || CanSpareDescriptor(conn, l.rank) {
			return conn, err
		}
		_ = conn.Close()
		if time.Since(l.warnedAt) > time.Minute {
			l.warnedAt = time.Now()
			l.logger.Warn("hanging up on connections, for want of file descriptors; raise the limit on open files", "address", l.Addr().String())
		}
	}
}
