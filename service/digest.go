package service

import (
	"hash/crc32"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// digest sums up all that the service has done. It is to catch accidents, not forgeries. It is part of the
// image's format and of the reports'.
type digest uint64

// What a digest takes in is tagged, so that one act cannot pass for another.
const (
	actEntry = iota + 1
	actReplies
	actEvents
	actSchedule
	actCancel
	actClose
	actOffer
	actRandom
	actConfig
)

// with never maps two digests to one, so replicas that have differed go on differing.
func (d digest) with(words ...uint64) digest {
	for _, word := range words {
		d = (d ^ digest(word)) * 0x9e3779b97f4a7c15
		d ^= d >> 32
	}
	return d
}

// sumOf uses the polynomial for which Go has the widest vector code.
func sumOf(bytes []byte) uint64 {
	return uint64(len(bytes))<<32 | uint64(crc32.ChecksumIEEE(bytes))
}

func sumOfText(text string) (sum uint64) {
	for i := range len(text) {
		sum = uint64(digest(sum).with(uint64(text[i])))
	}
	return sum
}

// sumOutput takes in an entry's replies and events in bulk, which costs a message next to nothing. The order
// in which sessions and streams were first touched, or timers cancelled, shows nowhere, so it does not count.
func (r *replica) sumOutput(chunks []stream.Output) {
	sum := r.cancelled
	r.cancelled = 0
	for _, s := range r.touched {
		if s.offered > 0 {
			sum += digest(actReplies).with(uint64(s.ID()), sumOf(s.outbox.Newest(s.offered)))
			s.offered = 0
		}
	}
	for _, out := range chunks {
		sum += digest(actEvents).with(sumOfText(out.Stream), sumOf(out.Chunk))
	}
	if sum != 0 {
		r.digest = r.digest.with(actEntry, uint64(r.position.Entry), uint64(sum))
	}
}

// noteDigest ends every entry.
func (a *ClusteredServiceAgent) noteDigest(checkpoint bool) {
	r := a.replica
	if len(r.trail) == 2*batch.MaxTrail {
		r.trail = slices.Delete(r.trail, 0, batch.MaxTrail)
	}
	if r.trail = append(r.trail, uint32(r.digest)); !checkpoint {
		return
	}
	a.proxy.send(control.Checkpointed{Report: batch.Report{
		Member: a.config.Member, Check: batch.Check{Position: r.position.Entry},
		Digest: uint64(r.digest), Trail: slices.Clone(r.trail[max(len(r.trail)-batch.MaxTrail, 0):]),
	}})
	r.trail = r.trail[:0]
}
