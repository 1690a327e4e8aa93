package service

import (
	"math/bits"
	"slices"
)

const (
	// digitBits lets two rounds sort a million chains.
	digitBits = 10
	// fewChains are sorted faster by comparing them.
	fewChains = 16
)

// sortChains puts chains in firing order, and may overwrite their copies of the deadline. It is a radix sort in place,
// from the highest digit down, because clients wait for it and a comparison sort takes several times as long.
func sortChains(chains []chain) {
	if len(chains) <= fewChains {
		slices.SortFunc(chains, chain.compare)
		return
	}
	least, most := chains[0].deadline, chains[0].deadline
	for _, c := range chains {
		least, most = min(least, c.deadline), max(most, c.deadline)
	}
	if least == most {
		// The order of scheduling decides, and no two timers share one.
		for i, c := range chains {
			chains[i].deadline = int64(c.first.Order)
		}
		sortChains(chains)
		return
	}
	span := uint64(most - least)
	shift := max(bits.Len64(span)-min(digitBits, bits.Len(uint(len(chains)))), 0)
	digit := func(c chain) uint64 { return uint64(c.deadline-least) >> shift }

	// Each digit has a bucket, which stops before its end, and has only its own chains before its next.
	var next, end [1 << digitBits]uint32
	for _, c := range chains {
		end[digit(c)]++
	}
	buckets := span>>shift + 1
	for b := uint64(1); b < buckets; b++ {
		next[b] = end[b-1]
		end[b] += next[b]
	}
	// Every swap settles one chain. The one that it displaces waits for the next pass, so that cache misses overlap.
	for settled := false; !settled; {
		settled = true
		for b := range buckets {
			for i := next[b]; i < end[b]; i++ {
				to := &next[digit(chains[i])]
				chains[i], chains[*to] = chains[*to], chains[i]
				*to++
			}
			settled = settled && next[b] == end[b]
		}
	}
	start := uint32(0)
	for _, stop := range end[:buckets] {
		if stop-start > 1 {
			sortChains(chains[start:stop])
		}
		start = stop
	}
}
