package dial

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/wire"
)

func TestOnlyAnAttemptThatTheNodeHasNotTakenIsInterrupted(t *testing.T) {
	elsewhere := &Redirect{To: "b"}
	for name, test := range map[string]struct {
		takenAfter time.Duration
		want       error
	}{
		"the news comes first":       {takenAfter: 1500 * time.Millisecond, want: elsewhere},
		"the node takes the request": {takenAfter: 500 * time.Millisecond, want: ErrUnanswered},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			defer far.Close()
			go func() { _, _ = io.Copy(io.Discard, far) }()
			defer time.AfterFunc(test.takenAfter, func() { _, _ = far.Write(new(wire.Encoder).Admin(nil)) }).Stop()
			dialer := Dialer{Connect: func(context.Context, string) (net.Conn, error) { return near, nil }, TrustedNetwork: true}
			_, _, err := dialer.OpenUnless(t.Context(), "a", nil, Interrupt{Await: func(ctx context.Context) error {
				if Pause(ctx, time.Second) {
					return elsewhere
				}
				return nil
			}})
			require.ErrorIs(t, err, test.want, name)
		})
	}
}
