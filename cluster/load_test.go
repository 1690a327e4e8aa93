package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// loadWindow is how many messages a load keeps in flight.
const loadWindow = 32

var loadPadding = strings.Repeat(".", 200)

// load is a session that sends numbered messages without pause. Reply n must say that the service
// took message n for the session's nth, which shows exactly-once and order in both directions.
type load struct {
	rig      *rig
	session  *client.Session
	sent     int
	received atomic.Int64
	stop     context.CancelFunc
	sending  sync.WaitGroup
	// done is closed when the session has ended or a reply was wrong, and err says which.
	done chan struct{}
	err  error
}

func (r *rig) startLoad() *load {
	l := &load{rig: r, session: r.Dial(), done: make(chan struct{})}
	var ctx context.Context
	ctx, l.stop = context.WithCancel(r.ctx)
	window := make(chan struct{}, loadWindow)
	l.sending.Go(func() {
		for {
			select {
			case window <- struct{}{}:
			case <-ctx.Done():
				return
			}
			if _, err := l.session.Send(ctx, fmt.Appendf(nil, "load %d %s", l.sent+1, loadPadding)); err != nil {
				return
			}
			l.sent++
		}
	})
	go func() {
		defer close(l.done)
		for l.err = l.receive(); l.err == nil; l.err = l.receive() {
			<-window
		}
	}()
	return l
}

func (l *load) receive() error {
	reply, err := l.session.Receive(l.rig.ctx)
	if err != nil {
		return err
	}
	n := uint64(l.received.Load() + 1)
	if reply.Number != n || reply.Cause != n || string(reply.Payload) != fmt.Sprint(n, n) {
		return fmt.Errorf("reply %d has number %d, cause %d and says %q", n, reply.Number, reply.Cause, reply.Payload)
	}
	l.received.Add(1)
	return nil
}

// advance waits for the reply to a message that has not yet been sent.
func (l *load) advance() {
	l.rig.t.Helper()
	target := l.received.Load() + 2*loadWindow
	l.rig.await("the load advances", func() bool {
		select {
		case <-l.done:
			l.rig.t.Fatalf("the load has ended: %v", l.err)
		default:
		}
		return l.received.Load() >= target
	})
}

// finish closes the session, and requires that every message was applied and answered.
func (l *load) finish() {
	r := l.rig
	r.t.Helper()
	l.stop()
	l.sending.Wait()
	require.NoError(r.t, l.session.Close(r.ctx))
	<-l.done
	closed, ok := errors.AsType[*client.ClosedError](l.err)
	require.True(r.t, ok, "the load ended with: %v", l.err)
	require.Equal(r.t, client.ClosedByClient, closed.Reason.Cause)
	require.EqualValues(r.t, l.sent, l.received.Load())
}

// fill writes several segments of log.
func (r *rig) fill() {
	r.t.Helper()
	l := r.startLoad()
	for range 3 {
		l.advance()
	}
	l.finish()
}

// trimPast snapshots until the given members' logs start well after a position.
func (r *rig) trimPast(position client.Position, members ...cluster.MemberID) {
	r.t.Helper()
	for range 3 {
		r.fill()
		at := r.act(client.Snapshot)
		for _, id := range members {
			require.NoError(r.t, r.Node(id).WaitApplied(r.ctx, at))
		}
	}
	for _, id := range members {
		r.await("the log is trimmed", func() bool { return r.Node(id).Status().FirstPosition > position+1 })
	}
}
