package workload

import (
	"context"
	"encoding/json"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/service"
)

// Answered is a query of a register, with its answer.
type Answered struct {
	Asked, At int64
	Key       int
	Stale     bool
	Seen      Seen
	Position  client.Position
	Cursors   map[string]client.Cursor
}

// Seen is what OnQuery found: the register, and the digest of all calls.
type Seen struct {
	Value  int64
	Digest uint64
}

func (r *replica) OnQuery(q service.Query) (service.Answer, error) {
	seen := Seen{Value: r.values[registerKey(decodeRequest(q.Request).Key)], Digest: r.digest}
	return service.Answer{Payload: encode(seen, nil), Streams: Streams}, nil
}

// A querier keeps to a replica for a while, whatever befalls that, and then draws another.
func init() {
	addKind(kind{name: "querier", run: func(ctx context.Context, u *user) error {
		reader, err := client.NewReader(u.cluster)
		if err != nil {
			return err
		}
		defer reader.Close()
		for err == nil && u.random.IntN(30) > 0 && u.pause(ctx, 1) {
			_, err = u.query(ctx, reader, u.random.IntN(registers), u.random.IntN(4) == 0)
		}
		return err
	}})
}

func (c *Crowd) query(ctx context.Context, reader *client.Reader, key int, stale bool) (map[string]client.Cursor, error) {
	defer c.await(c.config.Name, Waited{For: "a query", Read: true})()
	ask, event := reader.Query, Answered{Asked: history.Now(), Key: key, Stale: stale}
	if stale {
		ask = reader.QueryStale
	}
	answer, err := ask(ctx, Request{Op: Read, Key: key}.encode())
	if err == nil {
		err = json.Unmarshal(answer.Payload, &event.Seen)
	}
	if err != nil {
		return nil, err
	}
	event.At, event.Position, event.Cursors = history.Now(), answer.Position, answer.Cursors
	c.record(event)
	return answer.Cursors, nil
}

// Heads asks where the streams end.
func (c *Crowd) Heads(ctx context.Context) (map[string]client.Cursor, error) {
	reader, err := client.NewReader(c.cluster)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return c.query(ctx, reader, 0, false)
}
