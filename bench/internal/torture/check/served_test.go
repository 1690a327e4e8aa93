package check_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/check"
	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	w "github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

type ids = []client.MemberID

func seconds(from, to int64) history.Span {
	return history.Span{From: from * int64(time.Second), To: to * int64(time.Second)}
}

// threeMembers are watched for 100 s. The third is down from 60 s on.
func threeMembers(more ...any) []any {
	return append(more,
		history.Watched{Span: seconds(0, 100), Members: ids{1, 2, 3}},
		history.Ran{Span: seconds(0, 100), Member: 1}, history.Ran{Span: seconds(0, 100), Member: 2}, history.Ran{Span: seconds(0, 60), Member: 3})
}

func TestAWaitCountsOnlyWhileAHealthyMajorityCanTalk(t *testing.T) {
	early, late, always := seconds(10, 18), seconds(70, 78), seconds(0, 100)
	call := func(span history.Span) w.Waited { return w.Waited{Span: span, Crowd: "a"} }
	event := func(number uint64) w.Waited {
		return w.Waited{Span: early, Read: true, Stream: w.Streams[1], Event: number}
	}
	publish := func(at history.Span) w.Applied {
		return w.Applied{At: at.From, Call: w.Call{Before: 77, Events: []w.Published{{Stream: w.Streams[1], Payload: w.Reply{Number: 1}}}}}
	}
	unfit := func(span history.Span, members ...client.MemberID) any {
		return history.Impaired{Span: span, Unfit: members}
	}
	cut := func(links ...[2]client.MemberID) any { return history.Impaired{Span: always, Links: links} }
	type link = [2]client.MemberID
	for name, c := range map[string]struct {
		events []any
		fails  bool
	}{
		"no fault":                      {[]any{call(early)}, true},
		"just in time":                  {[]any{call(seconds(10, 15))}, false},
		"one is down":                   {[]any{call(late)}, true},
		"one is sick":                   {[]any{call(early), unfit(always, 1)}, true},
		"one is down and one sick":      {[]any{call(late), unfit(always, 1)}, false},
		"two were sick at first":        {[]any{call(early), unfit(seconds(0, 12), 1, 2)}, true},
		"two were sick in the middle":   {[]any{call(early), unfit(seconds(13, 14), 1, 2)}, false},
		"each was sick in turn":         {[]any{call(early), unfit(seconds(13, 14), 1), unfit(seconds(14, 15), 2), unfit(seconds(12, 13), 3)}, false},
		"a bridge":                      {[]any{call(early), cut(link{1, 2}, link{2, 1})}, true},
		"the last two talk one way":     {[]any{call(late), cut(link{1, 2})}, false},
		"clients reach two":             {[]any{call(early), cut(link{0, 1})}, true},
		"clients reach one":             {[]any{call(early), cut(link{0, 1}, link{2, 0})}, false},
		"all three are in doubt":        {[]any{call(early), history.Impaired{Span: always, InDoubt: ids{1, 2, 3}}}, true},
		"one of the last two, in doubt": {[]any{call(late), history.Impaired{Span: always, InDoubt: ids{1}}}, false},
		"the client is frozen":          {[]any{call(early), history.Impaired{Span: always, Crowd: "a"}}, false},
		"another client is frozen":      {[]any{call(early), history.Impaired{Span: always, Crowd: "b"}}, true},
		"a call in a suspension":        {[]any{call(early), history.Impaired{Span: always, Suspended: true}}, false},
		"a query in a suspension":       {[]any{w.Waited{Span: early, Read: true}, history.Impaired{Span: always, Suspended: true}}, true},
		"an event is late":              {[]any{event(1), publish(seconds(11, 0)), publish(seconds(17, 0))}, true},
		"an event was published late":   {[]any{event(1), publish(seconds(14, 0))}, false},
		"an event was never published":  {[]any{event(2), publish(seconds(11, 0))}, false},
	} {
		s := soundStory()
		s.more = threeMembers(c.events...)
		require.Equal(t, c.fails, slices.Contains(s.judge(t), "served"), name)
	}
}

func TestCoverageLeavesOutWhatIsTooShortToShowAStall(t *testing.T) {
	h := history.New()
	record(h, threeMembers(
		history.Impaired{Span: seconds(10, 20), Unfit: ids{1, 2}}, history.Impaired{Span: seconds(23, 30), Suspended: true},
		history.Impaired{Span: seconds(95, 98), Unfit: ids{1}}, w.Waited{Span: seconds(12, 22)}, history.Settled{Span: seconds(8, 9)})...)
	require.Equal(t, check.Coverage{
		Watched: 100 * time.Second, Healthy: 80 * time.Second, Checked: (8 + 60 + 2) * time.Second, LongestWait: 2 * time.Second,
	}, check.Judge(h).Coverage)
}
