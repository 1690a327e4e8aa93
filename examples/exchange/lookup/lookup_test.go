package lookup_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/examples/exchange/lookup"
)

// The map grows past its largest number of slots, and is then emptied.
func TestItAgreesWithAGoMap(t *testing.T) {
	const steps = 150_000
	for name, keyOf := range map[string]func(n int64) int64{
		"neighbours":      func(n int64) int64 { return n },
		"negative":        func(n int64) int64 { return -n },
		"several traders": func(n int64) int64 { return n%8<<32 | n/8 },
		"few slots":       func(n int64) int64 { return n << 16 },
		"one slot":        func(n int64) int64 { return n%(1<<16)<<16 | n>>16<<48 },
		"scattered":       func(n int64) int64 { return n * 0x5851f42d4c957f2d },
	} {
		t.Run(name, func(t *testing.T) {
			var m lookup.Map[int64, uint32]
			model, random := map[int64]uint32{}, rand.New(rand.NewPCG(1, 2))
			check := func(key int64) {
				if m.Get(key) != model[key] || m.Len() != len(model) {
					t.Fatalf("key %d has %d among %d keys, and should have %d among %d", key, m.Get(key), m.Len(), model[key], len(model))
				}
			}
			toggle := func(key int64) {
				check(key)
				if model[key] == 0 {
					model[key] = random.Uint32() | 1
					m.Add(key, model[key])
				} else {
					delete(model, key)
					m.Delete(key)
				}
				check(key)
			}
			for n := range int64(steps) {
				toggle(keyOf(n))
				toggle(keyOf(random.Int64N(n + 1)))
			}
			require.Greater(t, m.Len(), 1<<16)
			for n := range int64(steps) {
				key := keyOf(n)
				check(key)
				if model[key] != 0 {
					toggle(key)
				}
			}
			require.Zero(t, m.Len())
		})
	}
}
