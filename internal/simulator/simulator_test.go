package simulator

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	firstSeed   = flag.Uint64("seed", 1, "the first seed to simulate")
	seedCount   = flag.Uint64("seeds", 48, "how many seeds to simulate")
	printEvents = flag.Bool("events", false, "print every event")
)

func describe(seed uint64, v *violation) string {
	return fmt.Sprintf("seed %d breaks the promise that %s: %s\nthe last events:\n%s"+
		"to see them all: go test ./internal/simulator -run Seeds -seed %d -seeds 1 -v -events", seed, v.check, v.text, v.events, seed)
}

func TestSeedsKeepEveryPromise(t *testing.T) {
	var echo func(string)
	if *printEvents {
		echo = func(line string) { fmt.Fprintln(t.Output(), line) }
	}
	for i := range *seedCount {
		seed := *firstSeed + i
		if v := simulate(seed, echo).violation; v != nil {
			t.Error(describe(seed, v))
		}
	}
}

func TestASeedRepeatsExactly(t *testing.T) {
	seeds := map[uint32]uint64{}
	for i := range (*seedCount + 5) / 6 {
		seed := *firstSeed + i
		first, second := simulate(seed, nil), simulate(seed, nil)
		require.Equal(t, first.trace.checksum, second.trace.checksum, "seed %d has two traces", seed)
		require.Equal(t, first.scheduled, second.scheduled, "seed %d has two numbers of events", seed)
		other, taken := seeds[first.trace.checksum]
		require.False(t, taken, "seeds %d and %d have the same trace", other, seed)
		seeds[first.trace.checksum] = seed
	}
}

func TestEveryFaultHasItsEffect(t *testing.T) {
	seen := map[occurrence]bool{}
	for seed := uint64(1); seed <= 200 && len(seen) < int(occurrences); seed++ {
		for o := range simulate(seed, nil).occurred {
			seen[o] = true
		}
	}
	for o := range occurrences {
		require.True(t, seen[o], "no run has had occurrence %d", o)
	}
}

func TestTheFinalHistoryExposesWhatAClientWasWronglyTold(t *testing.T) {
	for _, c := range []struct {
		name    string
		falsify func(*told)
		check   check
	}{
		{"a changed reply", func(t *told) { t.replies[0] += "x" }, checkReplies},
		{"a missing reply", func(t *told) { t.replies = t.replies[:len(t.replies)-1] }, checkReplies},
		{"a repeated reply", func(t *told) { t.replies = append(t.replies, t.replies[0]) }, checkReplies},
		{"a lost message", func(t *told) { t.applied++ }, checkTold},
		{"another close", func(t *told) { t.closed.Code++ }, checkTold},
		{"another digest", func(t *told) { t.seen[0].Digest++ }, checkTold},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := simulate(1, nil)
			require.Nil(t, w.violation)
			closed := slices.IndexFunc(w.history.told, func(t *told) bool { return t.closed.Cause != 0 })
			c.falsify(w.history.told[closed])
			w.checkFinalHistory()
			require.NotNil(t, w.violation)
			require.Equal(t, c.check, w.violation.check)
		})
	}
}
