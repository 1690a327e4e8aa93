// Package environment is a node's way to the outside: disk and network. A test swaps parts of it
// through the context that it gives to cluster.Start, which keeps them out of the public config.
package environment

import (
	"context"
	"net"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// Environment is what a node uses.
type Environment struct {
	FS       vfs.FS
	Listen   func(address string) (net.Listener, error)
	DialPeer func(ctx context.Context, address string) (net.Conn, error)
	// Boot names this run of the kernel.
	Boot uint64
	// SegmentBytes is the size of a log segment, or 0 for the log's default.
	SegmentBytes int64
	// ScrubRest is the least time before each background check of the files, or 0 for the default.
	ScrubRest time.Duration
}

type key struct{}

// With returns a context that carries e.
func With(ctx context.Context, e Environment) context.Context {
	return context.WithValue(ctx, key{}, e)
}

// In reports whether a context carries an environment.
func In(ctx context.Context) bool { return ctx.Value(key{}) != nil }

// From returns the environment in a context, or the real one.
func From(ctx context.Context) Environment {
	if e, ok := ctx.Value(key{}).(Environment); ok {
		return e
	}
	return Environment{
		FS:     disk.Private(),
		Listen: func(address string) (net.Listener, error) { return net.Listen("tcp", address) },
		DialPeer: func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		},
		Boot: disk.Boot(),
	}
}
