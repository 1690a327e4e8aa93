package network

import (
	"bytes"
	"net"
	"sync"
	"time"
)

// One direction of a connection holds this much before its sender has to wait.
const (
	chunkBytes = 8 << 10
	heldChunks = 128
)

// connection joins the dialler's end, near, to the member's, far.
type connection struct {
	link      Link
	near, far net.Conn
	severed   chan struct{}
	severing  sync.Once
}

type chunk struct {
	data []byte
	due  time.Time
}

// Carry takes a connection over a link, and returns when it has ended.
func (n *Network) Carry(link Link, near net.Conn) {
	c := n.connect(link, near)
	if c == nil {
		reset(near)
		return
	}
	back := link
	if link.From == Clients {
		back = Link{From: link.To, To: Clients}
	}
	var pumping sync.WaitGroup
	pumping.Go(func() { n.pump(c, back, c.far, c.near) })
	n.pump(c, link, c.near, c.far)
	pumping.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.connections, c)
}

func (n *Network) connect(link Link, near net.Conn) *connection {
	n.mu.Lock()
	backend := n.backends[link.To]
	n.mu.Unlock()
	if rule, _ := n.condition(link); rule.Refuse || backend == nil {
		return nil
	}
	far, err := (*backend)(link.From == Clients)
	if err != nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed || n.backends[link.To] != backend {
		reset(far)
		return nil
	}
	c := &connection{link: link, near: near, far: far, severed: make(chan struct{})}
	n.connections[c] = true
	return c
}

// pump passes on bytes in order, and then the end of the stream, which faults hold up in the same way.
func (n *Network) pump(c *connection, link Link, from, to net.Conn) {
	chunks := make(chan chunk, heldChunks)
	go func() {
		defer close(chunks)
		buffer := make([]byte, chunkBytes)
		for err := error(nil); err == nil; {
			var size int
			size, err = from.Read(buffer)
			rule, _ := n.condition(link)
			chunks <- chunk{data: bytes.Clone(buffer[:size]), due: time.Now().Add(rule.Delay)}
		}
	}()
	for next := range chunks {
		if n.await(c, link, next.due) && len(next.data) > 0 {
			_, _ = to.Write(next.data) // the pump that reads this end sees it fail
		}
	}
	_ = to.Close()
}

// await reports whether the connection is still whole when a chunk may pass.
func (n *Network) await(c *connection, link Link, due time.Time) bool {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-c.severed:
			return false
		}
	}
	for {
		rule, eased := n.condition(link)
		if !rule.Hold {
			return true
		}
		select {
		case <-eased:
		case <-c.severed:
			return false
		}
	}
}

func (c *connection) cut() {
	c.severing.Do(func() {
		reset(c.near)
		reset(c.far)
		close(c.severed)
	})
}

func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
