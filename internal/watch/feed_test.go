package watch

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
)

// store makes states as the agent does.
type store struct {
	values map[string]*lockstep.Value
	state  *State
}

func newStore() *store { return &store{values: map[string]*lockstep.Value{}, state: NewState(0, nil)} }

func (s *store) set(name, text string, dependsOn ...string) {
	s.values[name] = &lockstep.Value{Name: name, Text: text, DependsOn: dependsOn, Version: s.state.Version + 1}
	s.publish()
}

func (s *store) remove(name string) {
	delete(s.values, name)
	s.publish()
}

func (s *store) publish() {
	s.state = NewState(s.state.Version+1, slices.SortedFunc(maps.Values(s.values), func(a, b *lockstep.Value) int { return strings.Compare(a.Name, b.Name) }))
}

func describe(values []*lockstep.Value, absent []string) string {
	var words []string
	for _, v := range values {
		words = append(words, v.Name+"="+v.Text)
	}
	for _, name := range absent {
		words = append(words, "-"+name)
	}
	return strings.Join(words, " ")
}

// node is a feed with a store and a clock.
type node struct {
	*store
	Feed
	t   *testing.T
	now time.Time
}

func newNode(t *testing.T, names ...string) *node {
	n := &node{store: newStore(), t: t, now: time.Unix(0, 0)}
	if names != nil {
		n.Ask(Want{Request: 1, Names: names})
	}
	return n
}

func (n *node) pushes(want string) Push {
	n.t.Helper()
	p, due := n.Next(n.state, n.now)
	require.True(n.t, due, "nothing is pushed")
	require.Equal(n.t, want, describe(p.Values, p.Absent))
	require.Equal(n.t, n.state.Version, p.Version)
	return p
}

func (n *node) isSilent() {
	n.t.Helper()
	p, due := n.Next(n.state, n.now)
	require.False(n.t, due, "%+v is pushed", p)
}

func (n *node) ack(p Push) {
	n.t.Helper()
	require.True(n.t, n.Answer(Verdict{Nonce: p.Nonce}))
}

func TestNothingIsPushedUnasked(t *testing.T) {
	n := newNode(t)
	n.set("a", "1")
	n.isSilent()
	assert.False(t, n.Answer(Verdict{}))
	assert.Equal(t, lockstep.WatcherPending, n.Progress(n.state).Standing)
}

func TestOnlyWhatHasChangedFollowsAnAck(t *testing.T) {
	n := newNode(t, "band/*")
	n.set("band/a", "1")
	n.set("band/b", "1")
	first := n.pushes("band/a=1 band/b=1")
	n.ack(first)
	n.set("bands", "unwatched")
	assert.Equal(t, lockstep.Progress{Standing: lockstep.WatcherAccepted, Version: 2, Pushed: 2}, n.Progress(n.state))
	n.isSilent()

	n.set("band/b", "2")
	assert.Equal(t, lockstep.WatcherPending, n.Progress(n.state).Standing, "even before the push")
	second := n.pushes("band/b=2")
	assert.NotEqual(t, first.Nonce, second.Nonce)
	assert.Equal(t, lockstep.Progress{Standing: lockstep.WatcherPending, Version: 2, Pushed: 4}, n.Progress(n.state))
	n.ack(second)
	n.remove("band/a")
	n.pushes("-band/a")
}

func TestAStaleNonceIsIgnored(t *testing.T) {
	n := newNode(t, "a")
	first := n.pushes("-a")
	n.now = n.now.Add(firstRetry)
	second := n.pushes("")
	for _, nonce := range []uint64{0, first.Nonce, second.Nonce + 1} {
		assert.False(t, n.Answer(Verdict{Nonce: nonce}))
		assert.False(t, n.Answer(Verdict{Nonce: nonce, Rejected: true, Reason: "old"}))
	}
	n.set("a", "1")
	n.isSilent()
	assert.Equal(t, lockstep.Progress{Standing: lockstep.WatcherPending, Retries: 1}, n.Progress(n.state))
	n.ack(second)
	assert.False(t, n.Answer(Verdict{Nonce: second.Nonce, Rejected: true}), "a nonce is good for one verdict")
}

func TestANackCausesNoResend(t *testing.T) {
	n := newNode(t, "a")
	n.set("a", "good")
	n.ack(n.pushes("a=good"))
	n.set("a", "bad")
	require.True(t, n.Answer(Verdict{Nonce: n.pushes("a=bad").Nonce, Accepted: 1, Rejected: true, Reason: "why"}))
	for range 3 {
		n.now = n.now.Add(time.Hour)
		n.isSilent()
		n.set("unwatched", "x")
	}
	assert.Equal(t, lockstep.Progress{Standing: lockstep.WatcherRejected, Version: 1, Pushed: 2, Rejected: 2, Reason: "why"}, n.Progress(n.state))

	n.set("a", "better")
	n.ack(n.pushes("a=better"))
	assert.Equal(t, lockstep.Progress{Standing: lockstep.WatcherAccepted, Version: 6, Pushed: 6}, n.Progress(n.state))
}

func TestAWatcherThatDoesNotAnswerIsRetriedWithBackOffAndOnlyTheLatest(t *testing.T) {
	n := newNode(t, "a")
	last := n.pushes("-a")
	for _, seconds := range []int{1, 2, 4, 8, 16, 30, 30} {
		n.now = n.now.Add(time.Duration(seconds)*time.Second - 1)
		n.set("a", "skipped")
		n.isSilent()
		n.set("a", fmt.Sprint(seconds))
		n.now = n.now.Add(1)
		last = n.pushes("a=" + fmt.Sprint(seconds))
	}
	assert.Equal(t, 7, n.Progress(n.state).Retries)

	n.ack(last)
	n.set("a", "1")
	n.pushes("a=1")
	n.now = n.now.Add(firstRetry)
	n.pushes("")
}

func TestAskingAgainBringsTheSameVersionAgain(t *testing.T) {
	n := newNode(t, "a")
	n.set("a", "1")
	n.ack(n.pushes("a=1"))
	n.Ask(Want{Request: 2, Names: []string{"a"}, After: 1})
	unanswered := n.pushes("a=1")
	assert.EqualValues(t, 2, unanswered.Request)
	n.Ask(Want{Request: 3, Names: []string{"a", "b"}, After: 1})
	assert.False(t, n.Answer(Verdict{Nonce: unanswered.Nonce}))
	n.pushes("a=1 -b")
}

func TestAValueFollowsWhatItDependsOn(t *testing.T) {
	n := newNode(t, "band")
	n.set("venue", "1")
	n.set("tick", "1", "venue")
	n.set("band", "1", "tick", "venue")
	n.ack(n.pushes("venue=1 tick=1 band=1"))

	n.set("zone", "1")
	n.set("band", "2", "tick", "zone")
	n.set("venue", "2")
	n.ack(n.pushes("venue=2 zone=1 band=2"))

	n.set("band", "3")
	n.ack(n.pushes("band=3"))
	n.set("venue", "3")
	n.isSilent()
	n.set("band", "4", "tick")
	n.ack(n.pushes("venue=3 tick=1 band=4"))

	n.remove("band")
	n.remove("tick")
	n.remove("venue")
	n.pushes("-band -tick -venue")
}

func TestWhatDoesNotExistIsAnsweredAtOnce(t *testing.T) {
	n := newNode(t, "a", "a", "b/*")
	n.ack(n.pushes("-a"))
	n.set("a", "1")
	n.pushes("a=1")
	newNode(t, "b/*").pushes("")
}

func TestAnOlderStateIsNeverPushed(t *testing.T) {
	n := newNode(t)
	n.Ask(Want{Names: []string{"a"}, After: 2})
	n.set("a", "1")
	older := n.state
	assert.True(t, n.Behind(older))
	n.isSilent()
	n.set("a", "2")
	n.set("a", "3")
	n.ack(n.pushes("a=3"))
	n.state = NewState(2, older.values)
	assert.True(t, n.Behind(n.state))
	n.isSilent()
}

func TestALargePushIsCutIntoPartsInOrder(t *testing.T) {
	whole := Push{Request: 1, Version: 2, Nonce: 3}
	assert.Equal(t, []Push{whole}, whole.Parts())
	for i := range 2000 {
		whole.Values = append(whole.Values, &lockstep.Value{Name: fmt.Sprint(i), Text: strings.Repeat("x", 100)})
		whole.Absent = append(whole.Absent, fmt.Sprintf("%100d", i))
	}
	joined, parts := Push{Request: 1, Version: 2, Nonce: 3}, whole.Parts()
	for i, part := range parts {
		assert.Equal(t, i < len(parts)-1, part.More)
		assert.Less(t, len(describe(part.Values, part.Absent)), partBytes)
		joined.Values, joined.Absent = append(joined.Values, part.Values...), append(joined.Absent, part.Absent...)
	}
	assert.Equal(t, whole, joined)
}

func TestNamesAreBounded(t *testing.T) {
	assert.NoError(t, CheckNames(slices.Repeat([]string{strings.Repeat("x", MaxNameBytes)}, MaxNames)))
	for _, names := range [][]string{nil, {""}, {"a*b"}, {"**"}, {"a\n"}, {"\xff"}, {strings.Repeat("x", MaxNameBytes+1)}, slices.Repeat([]string{"a"}, MaxNames+1)} {
		assert.Error(t, CheckNames(names), "%.20q", names)
	}
}
