package transport

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestADialEndsWithItsContext(t *testing.T) {
	for name, dial := range map[string]func(context.Context, string) (net.Conn, error){
		"while it connects": func(ctx context.Context, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		},
		"in the handshake": func(context.Context, string) (net.Conn, error) {
			near, _ := net.Pipe()
			return near, nil
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			from := New(Config{Cluster: testCluster, Member: 1, Dial: dial, Logger: slog.New(slog.DiscardHandler)})
			defer from.Cut()
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Millisecond, cancel)
			start := time.Now()
			_, err := from.DialAt("silent")(ctx, 2)
			assert.ErrorIs(t, err, context.Canceled, name)
			assert.Equal(t, time.Millisecond, time.Since(start), name)
		})
	}
}
