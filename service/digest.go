package service

import (
	"hash/crc32"

	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// digest sums up all that the service has done. It is to catch accidents, not forgeries. It is part of the
// image's format and of the log's.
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
	actHooks
	actSession
	actSkip
	actRefuse
	actRemove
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
//
// An entry that calls a hook always changes the digest, except in a log of version 1.
func (r *replica) sumOutput(chunks []stream.Output, version1 bool) {
	sum := r.cancelled
	if !version1 {
		sum += r.dismissed
	}
	r.cancelled, r.dismissed = 0, 0
	if hooks := r.position.Index; hooks > 0 && !version1 {
		sum += digest(actHooks).with(uint64(hooks))
	}
	for _, s := range r.touched {
		if !version1 {
			_, last := s.outbox.Span()
			sum += digest(actSession).with(uint64(s.ID()), s.epoch, s.applied, last)
		}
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
