package check_test

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	w "github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/service"
)

// story is a small run that is sound until a test spoils it.
type story struct {
	calls    []w.Call
	sent     []w.Sent
	received []w.Received
	ended    w.Ended
	images   []w.Image
	faults   []history.Fault
	events   []w.Delivered
	answer   w.Answered
	more     []any
}

// The indexes of the calls that tests spoil.
const (
	swap = iota + 3
	schedule
	firing
	read
	closing
)

func at(n int64) int64 { return w.Clock(n).UnixNano() }

func configured(version uint64, text string) w.Call {
	return w.Call{Hook: w.OnConfig, Config: service.ConfigValue{Name: "value", Text: text, Version: version}}
}

func soundStory() *story {
	requests := []w.Request{{Op: w.Swap, Number: 1, Value: 7}, {Op: "schedule", Number: 2}, {Op: w.Read, Number: 3}}
	replies := []w.Reply{{Op: w.Swap, Number: 1, Cause: 1}, {Op: w.OnTimer, Number: 2}, {Op: w.Read, Number: 3, Cause: 3, Value: 7}}
	offer := func(i int) []w.Offer { return []w.Offer{{Session: 1, Reply: replies[i]}} }
	event := func(n uint64) w.Published { return w.Published{Stream: w.Streams[0], Payload: w.Reply{Number: n}} }
	timer := w.Timer{ID: 4, Deadline: at(50)}
	s := &story{
		calls: []w.Call{
			{Hook: w.OnInit}, {Hook: w.OnTerm, Term: 2}, {Hook: w.OnOpen, Session: 1},
			{Hook: w.OnMessage, Session: 1, Request: requests[0], Offers: offer(0), Events: []w.Published{event(1), event(2)}},
			{Hook: w.OnMessage, Session: 1, Request: requests[1], Timers: []w.Timer{timer}},
			{Hook: w.OnTimer, Fired: timer, Offers: offer(1)},
			{Hook: w.OnMessage, Session: 1, Request: requests[2], Offers: offer(2)},
			{Hook: w.OnClose, Session: 1, Cause: client.ClosedByClient},
		},
		ended:  w.Ended{Session: 1, Cause: client.ClosedByClient, Applied: 3},
		images: []w.Image{{Member: 1, Name: "9.image", Digest: "a"}, {Member: 2, Name: "9.image", Digest: "a"}},
		faults: []history.Fault{{At: 100}},
	}
	for i := range s.calls {
		s.calls[i].Time = at(10 * int64(i))
	}
	for i := range requests {
		s.sent = append(s.sent, w.Sent{At: 20 * int64(i), Session: 1, Request: requests[i]})
		s.received = append(s.received, w.Received{At: 20*int64(i) + 10, Session: 1, Reply: replies[i]})
	}
	for n := uint64(1); n <= 2; n++ {
		s.events = append(s.events, w.Delivered{
			Stream: w.Streams[0], Cursor: client.Cursor{Number: n}, Payload: event(n).Payload,
			Time: s.calls[swap].Time, Cause: service.Position{Entry: swap + 1, Index: 1}, Last: n == 2,
		})
	}
	s.answer = w.Answered{
		Asked: 15, At: 16, Seen: w.Seen{Value: 7, Digest: swap + 1}, Position: swap + 1, Cursors: map[string]client.Cursor{w.Streams[0]: {Number: 2}},
	}
	return s
}

// judge sends the events through a file, as those of child processes go.
func (s *story) judge(t *testing.T) (failed []string) {
	h := history.New()
	for i, call := range s.calls {
		call.Position, call.Before, call.After = service.Position{Entry: service.LogPosition(i + 1), Index: 1}, uint64(i), uint64(i+1)
		h.Record(w.Applied{At: 1000, Member: 1, Call: call})
	}
	record(h, s.sent...)
	record(h, s.received...)
	record(h, s.images...)
	record(h, s.faults...)
	record(h, s.events...)
	record(h, append(s.more, w.Opened{Session: 1}, s.ended, s.answer)...)
	path, loaded := filepath.Join(t.TempDir(), "history"), history.New()
	require.NoError(t, h.Save(path))
	require.NoError(t, loaded.Load(path))
	for _, violation := range check.Judge(loaded).Violations {
		failed = append(failed, violation.Check)
	}
	return failed
}

func record[T any](h *history.History, events ...T) {
	for _, event := range events {
		h.Record(event)
	}
}

var refusesPeer2 = w.Logged{Member: 1, Text: `level=WARN msg="a peer is refused: it is an older copy" member=1 peer=2`}

func TestASoundHistoryPasses(t *testing.T) {
	require.Empty(t, soundStory().judge(t))

	harmed := soundStory()
	harmed.more = []any{w.Harmed{Member: 2}, refusesPeer2}
	require.Empty(t, harmed.judge(t))
}

func TestEachCheckCatchesWhatItIsFor(t *testing.T) {
	for _, c := range []struct {
		check, harm string
		spoil       func(*story)
	}{
		{"agreement", "a replica went another way", func(s *story) { s.more = []any{w.Applied{Member: 2, Call: w.Call{Before: 3, After: 99}}} }},
		{"terms", "a term begins twice", func(s *story) { s.calls = slices.Insert(s.calls, 1, s.calls[1]) }},
		{"terms", "a second founding", func(s *story) { s.calls[1].Hook = w.OnInit }},
		{"messages", "doubled", func(s *story) { s.calls = slices.Insert(s.calls, schedule, s.calls[schedule]) }},
		{"messages", "skipped", func(s *story) { s.calls = slices.Delete(s.calls, swap, swap+1) }},
		{"messages", "changed", func(s *story) { s.calls[schedule].Request.Op = w.Garbled }},
		{"messages", "never sent", func(s *story) { s.sent = s.sent[:2] }},
		{"acknowledged", "a lost message", func(s *story) { s.more = []any{w.Confirmed{Session: 1, Number: 4}} }},
		{"acknowledged", "a lost session", func(s *story) { s.more = []any{w.Opened{Session: 2}} }},
		{"sessions", "two clients", func(s *story) { s.more = []any{w.Opened{Session: 1}} }},
		{"sessions", "a call after the close", func(s *story) { s.calls = append(s.calls, s.calls[closing]) }},
		{"sessions", "an end that never was", func(s *story) { s.calls = s.calls[:closing] }},
		{"sessions", "applied, and said not to be", func(s *story) { s.ended.Applied = 2 }},
		{"sessions", "the wrong cause", func(s *story) { s.ended.Cause = client.Expired }},
		{"replies", "doubled", func(s *story) { s.received = append(s.received, s.received[2]) }},
		{"replies", "out of order", func(s *story) { slices.Reverse(s.received) }},
		{"replies", "the last is lost in silence", func(s *story) { s.received = s.received[:2] }},
		{"replies", "a gap", func(s *story) { s.received, s.ended.RepliesLost = slices.Delete(s.received, 1, 2), true }},
		{"replies", "changed", func(s *story) { s.received[1].Reply.Value++ }},
		{"replies", "missing from its Call", func(s *story) { s.more = []any{w.Confirmed{Session: 1, Number: 1, ByCall: true}} }},
		{"linearizable", "a stale read", func(s *story) { s.calls[read].Offers[0].Reply.Value, s.received[2].Reply.Value = 0, 0 }},
		{"time", "back", func(s *story) { s.calls[closing].Time = at(0) }},
		{"time", "ahead of the true time", func(s *story) { s.calls[closing].Time += int64(time.Hour) }},
		{"timers", "early", func(s *story) { s.calls[firing].Time-- }},
		{"timers", "lost", func(s *story) { s.calls = slices.Delete(s.calls, firing, firing+1) }},
		{"timers", "twice", func(s *story) { s.calls = slices.Insert(s.calls, firing, s.calls[firing]) }},
		{"timers", "cancelled", func(s *story) { s.calls[schedule].Timers = append(s.calls[schedule].Timers, w.Timer{ID: 4}) }},
		{"timers", "out of turn", func(s *story) {
			s.calls[swap].Timers, s.calls = []w.Timer{{ID: 5, Deadline: at(50)}}, s.calls[:read]
		}},
		{"streams", "a gap", func(s *story) { s.events = s.events[1:] }},
		{"streams", "doubled", func(s *story) { s.events = append(s.events, s.events[1]) }},
		{"streams", "the wrong mark", func(s *story) { s.events[0].Last = true }},
		{"queries", "of another state", func(s *story) { s.answer.Position++ }},
		{"queries", "the wrong cursor", func(s *story) { s.answer.Cursors = nil }},
		{"queries", "stale", func(s *story) { s.answer.Asked, s.answer.At = 2000, 2001 }},
		{"linearizable", "a stale query", func(s *story) { s.answer.Seen.Value = 0 }},
		{"self", "lost", func(s *story) { s.calls[swap].ToSelf = []w.Request{{Number: 1}} }},
		{"self", "never offered", func(s *story) { s.calls[firing].Hook = w.OnSelf }},
		{"disconnects", "a message while away", func(s *story) { s.calls[schedule].Hook = w.OnDisconnect }},
		{"disconnects", "a resume alone", func(s *story) { s.calls[schedule].Hook = w.OnResume }},
		{"config", "doubled", func(s *story) { s.calls = append(s.calls, configured(1, "a"), configured(2, "a")) }},
		{"config", "refused, and made", func(s *story) { s.calls = append(s.calls, configured(1, w.Unwelcome)) }},
		{"config", "made, and said not to be", func(s *story) {
			s.calls, s.more = append(s.calls, configured(1, "a")), []any{w.Configured{Set: client.Set{Text: "a"}}}
		}},
		{"config-reads", "stale", func(s *story) {
			s.calls, s.more = append(s.calls, configured(1, "a")), []any{w.Consulted{Asked: 2000, Name: "value"}}
		}},
		{"config-reads", "made up", func(s *story) { s.more = []any{w.Consulted{Value: client.Value{Version: 1}}} }},
		{"images", "differ", func(s *story) { s.images[1].Digest = "b" }},
		{"undamaged", "a repair", func(s *story) { s.more = []any{w.Logged{Text: `level=WARN msg="an image is damaged"`}} }},
		{"undamaged", "of a member that was not harmed", func(s *story) { s.more = []any{w.Harmed{Member: 3}, refusesPeer2} }},
		{"work", "no faults", func(s *story) { s.faults = nil }},
		{"work", "no images", func(s *story) { s.images = nil }},
		{"work", "no answers", func(s *story) { s.received, s.ended.RepliesLost = nil, true }},
	} {
		s := soundStory()
		c.spoil(s)
		require.Contains(t, s.judge(t), c.check, c.harm)
	}
}
