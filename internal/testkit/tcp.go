package testkit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// reserveTCP passes the port's connections to the host that listens on it, and hangs up while there is none.
func (n *Network) reserveTCP(member lockstep.MemberID) (string, error) {
	p := &port{member: member}
	address, err := n.serveTCP(func(c net.Conn) {
		n.mu.Lock()
		defer n.mu.Unlock()
		if p.listener == nil {
			_ = c.Close()
		} else {
			p.listener.enqueue(c)
		}
	})
	if err != nil {
		return "", err
	}
	n.register(address, p)
	return address.String(), nil
}

// ReserveFile is Reserve for a member in another process, which inherits the file and gives it to net.FileListener.
// The network closes the file.
func (n *Network) ReserveFile(member lockstep.MemberID) (address string, file *os.File, err error) {
	socket, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(loopback(0)))
	if err != nil {
		return "", nil, err
	}
	defer socket.Close()
	if file, err = socket.File(); err != nil {
		return "", nil, err
	}
	n.relaying.Go(func() {
		<-n.ctx.Done()
		_ = file.Close()
	})
	n.register(addressOf(socket), &port{member: member})
	return addressOf(socket).String(), file, nil
}

// Proxy opens a port for another process, and returns its address. Each connection to it is one that the host
// dials to the target. While packets are dropped, the process can connect, but hears nothing until that dial succeeds.
func (h *Host) Proxy(target string) (string, error) {
	n := h.network
	address, err := n.serveTCP(func(near net.Conn) {
		n.relaying.Go(func() {
			if far, err := h.dialFor(near, target); err != nil {
				abort(near)
			} else {
				n.relay(near, far)
			}
		})
	})
	return address.String(), err
}

// dialFor dials for a proxy's connection. It gives up when that ends, as the process's own dial would have, so the
// target never hears of it.
func (h *Host) dialFor(near net.Conn, target string) (net.Conn, error) {
	ctx := h.network.ctx
	defer context.AfterFunc(ctx, func() { _ = near.Close() })()
	var early bytes.Buffer
	err := h.awaitSYN(target, func(d time.Duration) error {
		_ = near.SetReadDeadline(time.Now().Add(d)) // if it is closed, the read says so
		if _, err := io.CopyN(&early, near, int64(bufferBytes-early.Len())); !errors.Is(err, os.ErrDeadlineExceeded) {
			return cmp.Or(err, error(syscall.ENOBUFS))
		}
		return near.SetReadDeadline(time.Time{})
	})
	if err != nil {
		return nil, err
	}
	far, err := h.Dial(ctx, target)
	if err == nil && early.Len() > 0 {
		_, _ = far.Write(early.Bytes()) // it fits the buffer, and the relay meets any failure again
	}
	return far, err
}

func (n *Network) register(address netip.AddrPort, p *port) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ports[address] = p
}

func addressOf(socket net.Listener) netip.AddrPort {
	return loopback(socket.Addr().(*net.TCPAddr).Port)
}

func (n *Network) serveTCP(handle func(net.Conn)) (netip.AddrPort, error) {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return netip.AddrPort{}, err
	}
	context.AfterFunc(n.ctx, func() { _ = socket.Close() })
	n.relaying.Go(func() {
		for {
			c, err := socket.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err == nil {
				handle(c)
			}
		}
	})
	return addressOf(socket), nil
}

func (h *Host) dialTCP(ctx context.Context, address string) (net.Conn, error) {
	n := h.network
	to, _ := parseAddress(address) // what cannot be parsed is no port of the network's
	refused := socketError("dial", net.TCPAddrFromAddrPort(to), syscall.ECONNREFUSED)
	n.mu.Lock()
	p := n.ports[to]
	isRefused := p != nil && !h.reaches(p.member)
	n.mu.Unlock()
	if isRefused {
		return nil, refused
	}
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil || p == nil {
		return socket, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	// A rule may have come during the dial.
	if !h.reaches(p.member) {
		abort(socket)
		return nil, refused
	}
	near, far := n.connect(h, n.Host(p.member), socket.RemoteAddr())
	n.relaying.Go(func() { n.relay(far, socket) })
	return near, nil
}

// relay passes bytes, the end of the stream and resets both ways, and closes both connections when both ways have ended.
func (n *Network) relay(a, b net.Conn) {
	closeBoth := func() { _, _ = a.Close(), b.Close() }
	defer closeBoth()
	defer context.AfterFunc(n.ctx, closeBoth)()
	var back sync.WaitGroup
	back.Go(func() { pump(b, a) })
	pump(a, b)
	back.Wait()
}

func pump(from, to net.Conn) {
	buffer := make([]byte, 16<<10)
	for {
		size, err := from.Read(buffer)
		if size > 0 {
			if _, err := to.Write(buffer[:size]); err != nil {
				return // the other pump passes on what that end had sent, and then its failure
			}
		}
		if errors.Is(err, io.EOF) {
			_ = to.(interface{ CloseWrite() error }).CloseWrite()
			return
		} else if err != nil {
			abort(to)
			return
		}
	}
}

// abort closes a connection, with a reset if it is a real one.
func abort(c net.Conn) {
	if socket, ok := c.(*net.TCPConn); ok {
		_ = socket.SetLinger(0)
	}
	_ = c.Close()
}
