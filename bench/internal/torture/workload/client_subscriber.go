package workload

import (
	"context"
	"fmt"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/service"
)

// Delivered says that a subscriber has stored an event, and with it the cursor from which it goes on.
type Delivered struct {
	Client, Stream string
	Cursor         client.Cursor
	Time           int64
	Cause          service.Position
	Last           bool
	Payload        Reply
}

// A subscriber follows one stream for all of its lives. Now and then it subscribes afresh.
func init() {
	addKind(kind{name: "subscriber", run: func(ctx context.Context, u *user) error {
		stream, cursor := Streams[u.random.IntN(len(Streams))], client.Cursor{}
		for _, stored := range history.Of[Delivered](u.past) {
			if stored.Client == u.name {
				stream, cursor = stored.Stream, stored.Cursor
			}
		}
		since := history.Now()
		following, stop := u.untilFinish(ctx)
		defer stop()
		for {
			if err := u.follow(following, u.name, stream, since, &cursor, cursor.Number+1+u.random.Uint64N(60)); following.Err() != nil {
				break
			} else if err != nil {
				return err
			}
		}
		heads, err := u.Heads(ctx)
		if err != nil {
			return err
		}
		return u.follow(ctx, u.name, stream, since, &cursor, heads[stream].Number)
	}})
}

// follow moves a cursor on to the event of a number.
func (c *Crowd) follow(ctx context.Context, name, stream string, since int64, cursor *client.Cursor, to uint64) error {
	// A subscriber takes events as fast as they come, so it has wanted each of them since it started.
	awaitNext := func() (done func()) {
		return c.await(name, Waited{Span: history.Span{From: since}, Read: true, Stream: stream, Event: cursor.Number + 1})
	}
	done := awaitNext()
	subscription, err := client.Subscribe(ctx, c.cluster, stream, *cursor)
	done()
	if err != nil {
		return err
	}
	defer subscription.Close()
	for cursor.Number < to {
		done := awaitNext()
		e, err := subscription.Receive(ctx)
		done()
		if err != nil {
			return err
		}
		*cursor = e.Cursor
		c.record(Delivered{
			Client: name, Stream: stream, Cursor: e.Cursor, Time: e.Time.UnixNano(), Cause: e.Cause, Last: e.Last, Payload: decodeReply(e.Payload),
		})
	}
	return nil
}

// AuditStreams reads all of every stream from each member in turn. The function only keeps the others
// out of reach meanwhile, so each must have fetched whatever it lacked.
func (c *Crowd) AuditStreams(ctx context.Context, only func(client.MemberID) (lift func())) error {
	heads, err := c.Heads(ctx)
	for id := client.MemberID(1); err == nil && int(id) <= len(c.config.Addresses); id++ {
		lift := only(id)
		for _, stream := range Streams {
			if err == nil {
				err = c.follow(ctx, fmt.Sprint("auditor of member ", id), stream, history.Now(), new(client.Cursor), heads[stream].Number)
			}
		}
		lift()
	}
	return err
}
