package consensus

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const (
	// readerPatience is how long a reader may leave its connection idle, or a frame untaken. It then connects again.
	readerPatience = time.Minute
	// catchUpTime is how long a replica has to catch up with the leader, before its reader is sent elsewhere.
	catchUpTime = time.Second
)

var behind = wire.Place{Outcome: schema.OutcomeBehind}

// reader is a connection for queries and streams. Any replica serves it, on one goroutine, one request at a
// time, and holds nothing that another needs while it waits for the client.
type reader struct {
	*Module
	conn net.Conn
	who  auth.Principal
}

func (m *Module) serveReader(conn net.Conn, frames *wire.Reader, first wire.Frame, who auth.Principal) error {
	defer m.readers.Add(-1)
	if m.readers.Add(1) > m.config.Streams.MaxReaders || !accept.Affordable(conn, accept.NewSession) {
		return &refusal{Code: schema.RefusalBusy, Text: "the node has as many readers as streams.max_readers, or its limit on open files, allows"}
	}
	if err := m.checkCluster(ids.Cluster{Name: first.Read()}); err != nil {
		return err
	}
	defer context.AfterFunc(m.ctx, func() { _ = conn.Close() })()
	r := reader{Module: m, conn: conn, who: who}
	_, err := r.greet()
	for err == nil {
		err = r.serveRequest(frames)
	}
	return err
}

// greet returns the history that it has told the client of.
func (r reader) greet() (ids.Cluster, error) {
	history, known := r.history()
	if !known || r.link.Output.Released() < r.agent.replayThrough {
		return history, &refusal{Code: schema.RefusalBusy, Text: "the node's service has yet to start, or to replay its log"}
	}
	return history, r.write(new(wire.Encoder).Reading(wire.Reading{Cluster: history, Addresses: r.roster.ClientAddresses()}))
}

// history is the cluster with the incarnation that cursors and sessions carry. The one from the format is the same for
// all clusters of one name and founders, and a subscriber's cursor outlives a wipe of them all.
func (m *Module) history() (_ ids.Cluster, known bool) {
	incarnation := m.link.Progress().History.Incarnation
	return ids.Cluster{Name: m.cluster.Name, Incarnation: incarnation}, incarnation != 0
}

func (r reader) write(frame []byte) error {
	if r.diverged() {
		return confirm.ErrDiverged
	}
	if err := r.conn.SetWriteDeadline(time.Now().Add(readerPatience)); err != nil {
		return err
	}
	_, err := r.conn.Write(frame)
	return err
}

func (r reader) tell(place wire.Place) error { return r.write(new(wire.Encoder).Place(place)) }

func (r reader) serveRequest(frames *wire.Reader) error {
	if err := r.conn.SetReadDeadline(time.Now().Add(readerPatience)); err != nil {
		return err
	}
	frame, err := frames.Next(wire.MaxQueryBytes + wire.ControlBytes)
	switch {
	case err != nil:
		return err
	case frame.Kind == schema.BodyQuery:
		return r.query(frame)
	case frame.Kind == schema.BodyLocate:
		return r.locate(frame)
	case frame.Kind == schema.BodySubscribe:
		return r.subscribe(frame)
	}
	return frame.Unexpected()
}

func (r reader) query(frame wire.Frame) error {
	if err := r.authorize(r.conn, auth.Request{Principal: r.who, Action: auth.Query}); err != nil {
		return err
	}
	request, stale := frame.Query()
	q := &control.Query{Principal: r.who.Name, Admin: r.who.Admin, Request: slices.Clone(request), Answered: make(chan control.Answer, 1)}
	begun, caughtUp := time.Now(), true
	if !stale {
		q.Position, caughtUp = r.readPosition()
	}
	if !caughtUp || r.divergence.stall.Load() != nil || !r.offerQuery(q) {
		return r.tell(behind)
	}
	keepalives := time.NewTicker(wire.MaxKeepalive)
	defer keepalives.Stop()
	for {
		select {
		case a := <-q.Answered:
			if a.Panic != "" {
				r.complaints.Log(r.logger, "the service panicked in OnQuery", "principal", r.who.Name, "panic", a.Panic)
			}
			encoder := wire.BorrowEncoder()
			defer encoder.Return()
			failure := fmt.Sprintf("%.1024s", a.Error)
			return r.write(encoder.Answer(wire.Answer{Error: failure, Payload: a.Payload, Position: a.Position, Time: a.Time, Cursors: a.Cursors}))
		case <-keepalives.C:
			// One that the service has begun is waited for: it would take as long on any other replica.
			if time.Since(begun) >= catchUpTime && (q.Claim() || (q.Computed.Load() && len(q.Answered) == 0)) {
				return r.tell(behind)
			}
			if err := r.write(new(wire.Encoder).Wait()); err != nil {
				return err
			}
		}
	}
}

func (m *Module) offerQuery(q *control.Query) bool {
	select {
	case m.link.Queries <- q:
		return true
	default:
		return false
	}
}

func (m *Module) readPosition() (position ids.Position, ok bool) {
	ctx, cancel := context.WithTimeout(m.ctx, catchUpTime)
	defer cancel()
	ok = m.view.askLeader(ctx, func(ctx context.Context) (err error) {
		position, err = m.engine.ReadPosition(ctx, catchUpTime)
		return err
	})
	return position, ok
}

// catchUp reports whether this node has released, within catchUpTime, the output of all that was committed before the call.
func (m *Module) catchUp() bool {
	deadline := time.Now().Add(catchUpTime)
	position, ok := m.readPosition()
	for ; ok && m.link.Output.Released() < position; time.Sleep(2 * time.Millisecond) {
		ok = time.Now().Before(deadline) && m.ctx.Err() == nil
	}
	return ok
}
