package testbed

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

// Harm is what a node's process can do to itself on request, and never recovers from. A node is prepared for one harm
// as it starts. That puts a wrapper around its files or its peers' connections, so other nodes run without.
type Harm string

const (
	// HungDisk holds every sync and every durable write.
	HungDisk Harm = "hung-disk"
	// CutOff silences the node's connections to the other members, both ways. Clients still reach it.
	CutOff Harm = "cut-off"
)

// prepare returns the context for a node's start, and the function that does the harm.
func (h Harm) prepare(ctx context.Context, configFile string) (_ context.Context, inflict func(), _ error) {
	env := environment.From(ctx)
	switch h {
	case HungDisk:
		env.FS, inflict = hangable(env.FS)
	case CutOff:
		config, err := cluster.LoadConfig(configFile)
		if err != nil {
			return nil, nil, err
		}
		inflict = cuttable(&env, config.Members[config.ID-1].PeerAddress)
	default:
		return ctx, func() {}, nil
	}
	return environment.With(ctx, env), inflict, nil
}

func cuttable(env *environment.Environment, peerAddress string) (cut func()) {
	isCut, listen, dial := new(atomic.Bool), env.Listen, env.DialPeer
	env.Listen = func(address string) (net.Listener, error) {
		listener, err := listen(address)
		if err != nil || address != peerAddress {
			return listener, err
		}
		return cuttableListener{listener, isCut}, nil
	}
	env.DialPeer = func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := dial(ctx, address)
		if err != nil {
			return nil, err
		}
		return &cuttableConn{conn, isCut}, nil
	}
	return func() { isCut.Store(true) }
}

type cuttableListener struct {
	net.Listener
	isCut *atomic.Bool
}

func (l cuttableListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &cuttableConn{conn, l.isCut}, nil
}

// cuttableConn loses all that is sent either way once it is cut.
type cuttableConn struct {
	net.Conn
	isCut *atomic.Bool
}

func (c *cuttableConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if !c.isCut.Load() {
			return n, err
		} else if err != nil {
			return 0, err
		}
	}
}

func (c *cuttableConn) Write(p []byte) (int, error) {
	if c.isCut.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}
