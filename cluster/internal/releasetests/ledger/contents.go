package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// Contents is what a client can read of a cluster without changing it. A restore keeps all of it.
type Contents struct {
	State   State
	Streams map[string][]Event
	Values  []client.Value
	Changes []client.Change
}

// Event is a client.Event without the incarnation, which a restore changes.
type Event struct {
	Number  uint64
	Time    time.Time
	Entry   client.Position
	Index   uint32
	Last    bool
	Payload string
}

// Read reads the contents of a cluster that is being sent no messages.
func Read(ctx context.Context, config client.Config) (Contents, error) {
	contents := Contents{Streams: map[string][]Event{}}
	answer, err := Query(ctx, config, QueryState, &contents.State)
	if err != nil {
		return contents, err
	}
	for name, end := range answer.Cursors {
		if contents.Streams[name], err = readStream(ctx, config, name, end.Number); err != nil {
			return contents, fmt.Errorf("stream %s: %w", name, err)
		}
	}
	values, err := client.ListValues(ctx, config, "")
	if err != nil {
		return contents, err
	}
	history, err := client.ValueHistory(ctx, config, "")
	contents.Values, contents.Changes = values.Values, history.Changes
	return contents, err
}

// Query decodes the answer to QueryState or QueryFired.
func Query(ctx context.Context, config client.Config, query string, into any) (client.Answer, error) {
	reader, err := client.NewReader(config)
	if err != nil {
		return client.Answer{}, err
	}
	defer reader.Close()
	answer, err := reader.Query(ctx, []byte(query))
	if err != nil {
		return answer, err
	}
	return answer, json.Unmarshal(answer.Payload, into)
}

func readStream(ctx context.Context, config client.Config, name string, count uint64) (events []Event, err error) {
	subscription, err := client.Subscribe(ctx, config, name, client.Cursor{})
	if err != nil {
		return nil, err
	}
	defer subscription.Close()
	for range count {
		e, err := subscription.Receive(ctx)
		if err != nil {
			return nil, err
		}
		events = append(events, Event{
			Number: e.Cursor.Number, Time: e.Time.UTC(), Entry: e.Cause.Entry, Index: e.Cause.Index, Last: e.Last, Payload: string(e.Payload),
		})
	}
	return events, nil
}
