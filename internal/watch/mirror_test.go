package watch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
)

// pair joins a mirror to a node, with nothing on the way.
type pair struct {
	*node
	mirror Mirror
}

func newPair(t *testing.T, names ...string) *pair {
	p := &pair{node: newNode(t)}
	p.mirror.Ask(names)
	p.reconnect()
	return p
}

func (p *pair) reconnect() {
	p.Feed = Feed{}
	p.Ask(p.mirror.Want())
}

func (p *pair) deliver() {
	if push, due := p.Next(p.state, p.now); due {
		v, send, err := p.mirror.Push(push)
		require.NoError(p.t, err)
		if send {
			require.True(p.t, p.Answer(v))
		}
	}
}

func (p *pair) offers(want string) lockstep.ConfigUpdate {
	p.t.Helper()
	p.deliver()
	u, due := p.mirror.Take()
	require.True(p.t, due, "nothing is offered")
	require.Equal(p.t, want, describe(u.Values, u.Absent))
	return u
}

func (p *pair) offersNothing() {
	p.t.Helper()
	p.deliver()
	u, due := p.mirror.Take()
	require.False(p.t, due, "%+v is offered", u)
}

// judge nacks if there is a reason.
func (p *pair) judge(reason string) {
	if v, send := p.mirror.Answer(reason != "", reason); send {
		require.True(p.t, p.Answer(v))
	}
}

func TestAnUpdateIsWholeAndSaysWhatDiffersFromTheLastAccepted(t *testing.T) {
	p := newPair(t, "a", "b", "c")
	p.set("a", "1")
	p.set("z", "1")
	p.set("b", "1", "z")
	assert.Equal(t, []string{"a", "z", "b"}, p.offers("a=1 z=1 b=1 -c").Changed)
	p.judge("")
	p.set("b", "bad")
	assert.Equal(t, []string{"b", "z"}, p.offers("a=1 b=bad -c").Changed)
	p.judge("no")
	p.remove("a")
	u := p.offers("b=bad -a -c")
	assert.Equal(t, []string{"b", "z", "a"}, u.Changed)
	assert.Equal(t, "bad", u.Get("b").Text)
	assert.Nil(t, u.Get("a"))
}

func TestANewMemberIsToldTheVerdictWithoutTheApplication(t *testing.T) {
	p := newPair(t, "a")
	p.set("a", "good")
	p.offers("a=good")
	p.judge("")
	p.reconnect()
	p.offersNothing()
	assert.Equal(t, lockstep.Progress{Standing: lockstep.WatcherAccepted, Version: 1, Pushed: 1}, p.Progress(p.state))

	p.set("a", "bad")
	p.offers("a=bad")
	p.judge("why")
	p.reconnect()
	p.offersNothing()
	assert.Equal(t, lockstep.Progress{Standing: lockstep.WatcherRejected, Version: 1, Pushed: 2, Rejected: 2, Reason: "why"}, p.Progress(p.state))
}

func TestASlowVerdictCountsForTheRetry(t *testing.T) {
	p := newPair(t, "a")
	p.offers("-a")
	p.now = p.now.Add(time.Hour)
	p.offersNothing()
	p.judge("")
	assert.Equal(t, lockstep.WatcherAccepted, p.Progress(p.state).Standing)
}

func TestAVerdictIsNotTakenForALaterPush(t *testing.T) {
	p := newPair(t, "a")
	p.offers("-a")
	for _, text := range []string{"1", "2"} {
		p.set("a", text)
		p.now = p.now.Add(time.Hour)
		p.offersNothing()
	}
	p.judge("")
	assert.Equal(t, lockstep.WatcherPending, p.Progress(p.state).Standing)
	p.offers("a=2")
}

func TestTheApplicationThatAsksAgainIsOfferedOnlyTheAnswer(t *testing.T) {
	p := newPair(t, "a")
	p.set("a", "1")
	p.offers("a=1")
	p.judge("")
	p.mirror.Ask([]string{"a"})
	p.Ask(p.mirror.Want())
	assert.Empty(t, p.offers("a=1").Changed)
	p.judge("")

	p.set("a", "2")
	p.mirror.Ask([]string{"b"})
	want := p.mirror.Want()
	p.offersNothing() // the push for a was on its way
	p.Ask(want)
	p.offers("-b")
}

func TestAMirrorRefusesAnOlderVersion(t *testing.T) {
	p := newPair(t, "a")
	p.set("a", "1")
	p.set("a", "2")
	p.deliver()
	want := p.mirror.Want()
	assert.EqualValues(t, 2, want.After)
	_, _, err := p.mirror.Push(Push{Request: want.Request, Version: 1, Nonce: 1})
	assert.ErrorContains(t, err, "version 1 was pushed after version 2")
}

func TestAPushThatIsCutShortLeavesNothing(t *testing.T) {
	p := newPair(t, "*")
	_, _, err := p.mirror.Push(Push{Request: p.want.Request, Nonce: 1, Values: []*lockstep.Value{{Name: "half"}}, More: true})
	require.NoError(t, err)
	_, due := p.mirror.Take()
	assert.False(t, due)
	p.reconnect()
	p.offers("")
}

func TestALongReasonIsCutToText(t *testing.T) {
	p := newPair(t, "a")
	p.offers("-a")
	p.judge("\xff" + strings.Repeat("é", MaxReasonBytes))
	reason := p.Progress(p.state).Reason
	assert.True(t, utf8.ValidString(reason))
	assert.Len(t, reason, MaxReasonBytes)
}

// Frames are delayed, connections lost and members behind, in any order.
func TestEveryUpdateIsATrueStateAndTheLastIsTheLatest(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { simulate(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func simulate(t *testing.T, r *rand.Rand) {
	all := []string{"b/2", "a", "b/1", "c", "b/3"} // each may depend on those before it
	names := []string{"b/*"}
	p := newPair(t, names...)
	states, at := []*State{p.state}, 0
	var down []Push
	var up []func()
	var last lockstep.ConfigUpdate
	say := func(v Verdict, send bool) {
		if send {
			up = append(up, func() { p.Answer(v) })
		}
	}
	steps := []func(){
		func() { at = min(at+1, len(states)-1) },
		func() { p.now = p.now.Add(time.Duration(r.IntN(3000)) * time.Millisecond) },
		func() {
			if push, due := p.Next(states[at], p.now); due {
				down = append(down, push)
			}
		},
		func() {
			if len(down) > 0 {
				v, send, err := p.mirror.Push(down[0])
				require.NoError(t, err)
				down = down[1:]
				say(v, send)
			}
		},
		func() {
			if len(up) > 0 {
				up[0]()
				up = up[1:]
			}
		},
		func() {
			if u, due := p.mirror.Take(); due {
				require.GreaterOrEqual(t, u.Version, last.Version)
				requireClosure(t, states[u.Version], names, u.Values)
				last = u
			}
		},
		func() { say(p.mirror.Answer(r.IntN(3) == 0, "")) },
	}
	for range 300 {
		switch i := r.IntN(len(all)); r.IntN(20) {
		case 0, 1:
			p.set(all[i], fmt.Sprint(r.IntN(3)), slices.DeleteFunc(slices.Clone(all[:i]), func(name string) bool { return p.values[name] == nil || r.IntN(3) > 0 })...)
			states = append(states, p.state)
		case 2:
			if !slices.ContainsFunc(p.state.values, func(v *lockstep.Value) bool { return slices.Contains(v.DependsOn, all[i]) }) {
				p.remove(all[i])
				states = append(states, p.state)
			}
		case 3:
			down, up, at = nil, nil, r.IntN(len(states))
			p.reconnect()
		case 4:
			names = []string{all[i], []string{"b/*", "c", "*"}[r.IntN(3)]}
			p.mirror.Ask(names)
			want := p.mirror.Want()
			up = append(up, func() { p.Ask(want) })
		default:
			steps[r.IntN(len(steps))]()
		}
	}
	at = len(states) - 1
	for range 100 {
		for _, step := range steps[2:] { // no time passes, so no retry can hide a lost verdict
			step()
		}
	}
	requireClosure(t, p.state, names, last.Values)
	require.NotEqual(t, lockstep.WatcherPending, p.Progress(p.state).Standing)
}

// requireClosure works the answer out by other means than pick.
func requireClosure(t *testing.T, state *State, names []string, got []*lockstep.Value) {
	needed := map[string]bool{}
	var want []*lockstep.Value
	for range len(state.values) {
		for _, v := range state.values {
			if (needed[v.Name] || slices.ContainsFunc(names, func(name string) bool { return Covers(name, v.Name) })) && !slices.Contains(want, v) {
				want = append(want, v)
				for _, name := range v.DependsOn {
					needed[name] = true
				}
			}
		}
	}
	require.Len(t, got, len(want))
	for i, v := range got {
		require.True(t, slices.Contains(want, v), "%+v", v)
		for _, name := range v.DependsOn {
			require.NotNil(t, lockstep.ConfigUpdate{Values: got[:i]}.Get(name), "%s comes before %s", v.Name, name)
		}
	}
}
