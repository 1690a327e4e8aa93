package server

import (
	"context"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/core"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/consensus/reads"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// readerPatience is how long a reader may leave its connection idle, or a frame untaken. It then connects again.
const readerPatience = time.Minute

// Replica is this member's copy of the state, as all that read it need it: queries, subscriptions, watches and backups.
// Any member serves those.
type Replica struct {
	Link     *control.Link
	Roster   *members.Roster
	Reads    *reads.Reader
	Health   Health
	Observed core.Guarded[core.Observation]
	// ReplayThrough is what was known to be confirmed at the start. No reader is served before the replay has been
	// checked that far.
	ReplayThrough lockstep.Position

	clients clientList
}

// Health says whether a member is fit to be read. A crowd asks it all the time, so it must not take the module's lock.
type Health interface {
	Diverged() bool
	Stalled() bool
	Lagging() bool
}

// incarnation is the one that cursors and sessions carry, or 0 until the service has reached the present one.
func (r *Replica) incarnation() lockstep.Incarnation { return r.Link.Progress().History.Incarnation }

// reading is a connection for queries, subscriptions or a watch. It holds nothing that another needs while it waits
// for its client.
type reading struct {
	*client
	replica *Replica
	row     *listedClient
	// incarnation is the one that the client was greeted with.
	incarnation lockstep.Incarnation
}

// greet opens a connection for reading. The caller calls done when it has finished with that.
func (r *Replica) greet(c *client, kind lockstep.ClientKind, name string) (_ *reading, done func(), err error) {
	detach := context.AfterFunc(c.ctx, func() { _ = c.conn.Close() })
	row, unlist := r.clients.add(lockstep.ClientInfo{
		Kind: kind, Name: name, Principal: c.who.Name, Address: c.conn.RemoteAddr().String(), State: lockstep.StateConnected,
	}, time.Now())
	done = func() {
		detach()
		unlist()
	}
	conn := &reading{client: c, replica: r, row: row, incarnation: r.incarnation()}
	if conn.incarnation == 0 || r.Link.Output.Released() < r.ReplayThrough {
		return nil, done, busy("the node's service has yet to start, or to replay its log")
	}
	greeting := wire.Reading{Cluster: ids.Cluster{Name: c.cluster.Name, Incarnation: conn.incarnation}, Addresses: r.Roster.ClientAddresses()}
	return conn, done, conn.write(new(wire.Encoder).Reading(greeting))
}

func (r *reading) write(frame []byte) error {
	if r.replica.Health.Diverged() {
		return lockstep.ErrDiverged
	}
	if err := r.conn.SetWriteDeadline(time.Now().Add(readerPatience)); err != nil {
		return err
	}
	_, err := r.conn.Write(frame)
	return err
}

// deliver writes a frame that counts towards the client's rate.
func (r *reading) deliver(frame []byte, items uint64) error {
	r.row.sent(time.Now(), items, len(frame))
	return r.write(frame)
}

func (r *reading) next(maxBytes int) (wire.Frame, error) {
	if err := r.conn.SetReadDeadline(time.Now().Add(readerPatience)); err != nil {
		return wire.Frame{}, err
	}
	return r.frames.Next(maxBytes)
}

func (r *reading) sendPlace(place wire.Place) error { return r.write(new(wire.Encoder).Place(place)) }

// sendBehind sends the client to another member.
func (r *reading) sendBehind() error { return r.sendPlace(wire.Place{Outcome: schema.OutcomeBehind}) }
