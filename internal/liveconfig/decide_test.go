package liveconfig

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
)

type table struct {
	*State
	requests uint64
	approve  error
}

func newTable(t *testing.T) *table {
	s, err := new(State).WithBase(batch.WithDefaults(lockstep.Limits{}))
	require.NoError(t, err)
	return &table{State: s}
}

// begin is what a client does before its first attempt.
func (t *table) begin(c batch.ConfigChange) *batch.ConfigChange {
	t.requests++
	binary.LittleEndian.PutUint64(c.ID[:], t.requests)
	c.Since = t.Decided
	return &c
}

func (t *table) attempt(c *batch.ConfigChange) (outcome Outcome) {
	t.State, outcome = t.Decide(c, Stamp{}, func(lockstep.Change, lockstep.Limits) error { return t.approve })
	return outcome
}

func (t *table) set(name, text string, dependsOn ...string) Outcome {
	return t.attempt(t.begin(batch.ConfigChange{Name: name, Text: text, DependsOn: dependsOn}))
}

func (t *table) delete(name string) Outcome {
	return t.attempt(t.begin(batch.ConfigChange{Name: name, Delete: true}))
}

func names(values []*lockstep.Value) (all []string) {
	for _, v := range values {
		all = append(all, v.Name)
	}
	return all
}

func TestCompareAndSet(t *testing.T) {
	c := newTable(t)
	at := func(version uint64) Outcome {
		return c.attempt(c.begin(batch.ConfigChange{Name: "a", Compare: true, IfVersion: version}))
	}
	assert.Equal(t, Outcome{Verdict: Conflict, Reason: "a does not exist, so it is not at version 1"}, at(1))
	assert.EqualValues(t, 1, at(0).Change.Version)
	assert.Equal(t, Outcome{Verdict: Conflict, Reason: "a exists, at version 1"}, at(0))
	assert.EqualValues(t, 2, at(1).Change.Version)
	assert.True(t, c.delete("a").Change.Deleted)
	assert.Equal(t, NotFound, c.delete("a").Verdict)
	assert.EqualValues(t, 4, c.set("a", "again").Change.Version)
	assert.Equal(t, Outcome{Verdict: Conflict, Reason: "a is at version 4, not 1"}, at(1))
}

func TestALateRequestNeverLandsOverANewerChange(t *testing.T) {
	c := newTable(t)
	overSet, overDelete, elsewhere := c.begin(batch.ConfigChange{Name: "a"}), c.begin(batch.ConfigChange{Name: "b"}), c.begin(batch.ConfigChange{Name: "c"})
	c.set("a", "newer")
	c.set("b", "newer")
	c.delete("b")
	assert.Equal(t, Conflict, c.attempt(overSet).Verdict)
	assert.Equal(t, Conflict, c.attempt(overDelete).Verdict)
	assert.Equal(t, Applied, c.attempt(elsewhere).Verdict)
	assert.Equal(t, "newer", c.Get("a").Text)
}

func TestARequestFromBeforeARestoreDoesNotLandAfterIt(t *testing.T) {
	c := newTable(t)
	backup := c.State
	c.set("a", "lost")
	late := c.begin(batch.ConfigChange{Name: "a", Text: "late"})
	c.State = backup.Restored(0)
	assert.Equal(t, Applied, c.set("a", "after the restore").Verdict)
	assert.Equal(t, Forgotten, c.attempt(late).Verdict)
}

func TestAVersionThatARestoreHasLostIsNotGivenAgain(t *testing.T) {
	c := newTable(t)
	kept := c.set("kept", "").Change.Version
	for range 2 {
		backup := c.State
		lost := c.set("a", "lost").Change.Version
		c.State = backup.Restored(1<<64 - 1)
		c.set("a", "after the restore")
		assert.Equal(t, Conflict, c.attempt(c.begin(batch.ConfigChange{Name: "a", Compare: true, IfVersion: lost})).Verdict)
	}
	assert.Equal(t, Applied, c.attempt(c.begin(batch.ConfigChange{Name: "kept", Compare: true, IfVersion: kept})).Verdict)
	assert.Zero(t, c.Trimmed())
	loaded, err := Restore(c.Save())
	require.NoError(t, err)
	assert.Equal(t, c.State, loaded)
}

func TestARefusedRequestStaysRefused(t *testing.T) {
	c := newTable(t)
	request := c.begin(batch.ConfigChange{Name: "a"})
	c.approve = errors.New(strings.Repeat("é", 1000))
	refused := c.attempt(request)
	assert.Equal(t, Outcome{Verdict: Refused, Reason: strings.Repeat("é", 512)}, refused)
	c.approve = nil
	assert.Equal(t, refused, c.attempt(request))
	for range MaxRefusals {
		c.delete("absent")
	}
	assert.Equal(t, Forgotten, c.attempt(request).Verdict)
	assert.Zero(t, c.Version)
	assert.Equal(t, Applied, c.set("a", "").Verdict)
}

// Requests are attempted any number of times, with any delay. The texts are long, so that the history turns over.
func TestRepeatsTakeEffectOnceAndAgree(t *testing.T) {
	random, c := rand.New(rand.NewPCG(1, 2)), newTable(t)
	var requests []*batch.ConfigChange
	first, changedAt, seen := map[*batch.ConfigChange]Outcome{}, map[string]uint64{}, map[Verdict]int{}
	for range 6000 {
		if random.IntN(2) == 0 || len(requests) == 0 {
			change := batch.ConfigChange{Name: fmt.Sprint("n", random.IntN(20)), Delete: random.IntN(4) == 0}
			if !change.Delete {
				change.Text = strings.Repeat("x", batch.MaxConfigTextBytes)
			}
			requests = append(requests, c.begin(change))
		}
		request, before := requests[len(requests)-1-random.IntN(min(len(requests), []int{1, 10, 5000}[random.IntN(3)]))], c.State
		outcome := c.attempt(request)
		seen[outcome.Verdict]++
		if earlier, repeated := first[request]; repeated || outcome.Verdict == Forgotten {
			require.Same(t, before, c.State)
			require.True(t, outcome.Verdict == Forgotten || assert.ObjectsAreEqual(earlier, outcome))
			continue
		}
		first[request] = outcome
		if outcome.Verdict == Applied {
			require.LessOrEqual(t, changedAt[request.Name], request.Since)
			require.Equal(t, before.Version+1, c.Version)
			changedAt[request.Name] = c.Decided
		}
	}
	for _, verdict := range []Verdict{Applied, Conflict, NotFound, Forgotten} {
		assert.Positive(t, seen[verdict], "verdict %d", verdict)
	}
	assert.Equal(t, c.Trimmed()+1, c.History("")[0].Version)
	assert.Positive(t, c.Trimmed())
}

func TestDependenciesStayWholeAndInOrder(t *testing.T) {
	c := newTable(t)
	assert.Contains(t, c.set("a", "", "z").Reason, "z does not exist")
	c.set("z", "")
	c.set("m", "", "z")
	c.set("a", "", "m", "z")
	before := c.State
	assert.Contains(t, c.set("z", "", "a").Reason, "cycle")
	assert.Contains(t, c.set("z", "", "z").Reason, "itself")
	assert.Contains(t, c.delete("m").Reason, "a depends on m")
	c.set("z", "newer than what depends on it")
	assert.Equal(t, []string{"z", "m", "a"}, names(c.Closure(c.List("a"))))
	c.set("a", "")
	assert.Equal(t, Applied, c.delete("m").Verdict)
	assert.Equal(t, []string{"a", "m", "z"}, names(before.List("")), "an earlier state never changes")
	assert.Empty(t, before.Get("z").Text)
}

func TestBounds(t *testing.T) {
	c := newTable(t)
	text := strings.Repeat("x", batch.MaxConfigTextBytes-4)
	for i := range MaxBytes / batch.MaxConfigTextBytes {
		require.Equal(t, Applied, c.set(fmt.Sprintf("%04d", i), text).Verdict)
	}
	assert.Contains(t, c.set("x", "").Reason, "the limit is 1048576")
	assert.Equal(t, Applied, c.set("0000", "").Verdict)

	var saved Saved
	for i := range MaxValues {
		saved.Values = append(saved.Values, &lockstep.Value{Name: fmt.Sprintf("%04d", i)})
	}
	full, err := Restore(saved)
	require.NoError(t, err)
	c = &table{State: full}
	assert.Contains(t, c.set("x", "").Reason, "10000 values")
	for range MaxHistory + 1 {
		require.Equal(t, Applied, c.set("0000", "").Verdict)
	}
	assert.Len(t, c.History("0000"), MaxHistory)
}

func TestLimits(t *testing.T) {
	c := newTable(t)
	for name, cases := range map[string]map[string]string{
		"lockstep.max_sessions":      {"0": "from 1 to", "-1": "whole number", "1e3": "whole number", "": "whole number"},
		"lockstep.max_message_bytes": {"17MiB": "from 1 to 16777216", "1,5MiB": "not a size", "9EiB": "not a size"},
		"lockstep.outbox_soft_bytes": {"200MiB": "outbox_hard_bytes would be 268435456, and must be at least 419430400"},
		"lockstep.max_session":       {"5": "are reserved"},
		"Lockstep.max_sessions":      {"5": "are reserved"},
	} {
		for text, want := range cases {
			assert.Contains(t, c.set(name, text).Reason, want)
		}
	}
	c.set("lockstep.outbox_hard_bytes", "32 MiB")
	other := batch.WithDefaults(lockstep.Limits{MaxSessions: 7, OutboxHardBytes: 64 << 20})
	next, err := c.WithBase(other)
	require.NoError(t, err)
	assert.Equal(t, batch.WithDefaults(lockstep.Limits{MaxSessions: 7, OutboxHardBytes: 32 << 20}), next.Limits)

	unfit, err := next.WithBase(batch.WithDefaults(lockstep.Limits{OutboxSoftBytes: 32 << 20}))
	require.ErrorContains(t, err, "outbox_hard_bytes")
	assert.Same(t, next, unfit)
	c.State = next
	c.delete("lockstep.outbox_hard_bytes")
	assert.Equal(t, other, c.Limits)
}

func TestRestoreRefusesABrokenState(t *testing.T) {
	for want, values := range map[string][]*lockstep.Value{
		"does not exist": {{Name: "a", DependsOn: []string{"b"}}},
		"cycle":          {{Name: "a", DependsOn: []string{"b"}}, {Name: "b", DependsOn: []string{"a"}}},
		"a follows b":    {{Name: "b"}, {Name: "a"}},
		"is not a name":  {{Name: "\x1b"}},
		"whole number":   {{Name: "lockstep.max_timers"}},
	} {
		_, err := Restore(Saved{Values: slices.Clone(values)})
		assert.ErrorContains(t, err, want)
	}
}
