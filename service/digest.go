package service

import (
	"hash/crc32"

	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// digest is a running hash of everything that the service has done. Replicas compare it to detect divergence. It is not
// cryptographic. Images and log entries store it, so how it is computed is part of their formats.
type digest uint64

// Each input to a digest starts with a tag, so that two kinds of action with the same arguments hash differently.
const (
	tagEntry = iota + 1
	tagReplies
	tagEvents
	tagSchedule
	tagCancel
	tagClose
	tagOffer
	tagRandom
	tagConfig
	tagHooks
	tagSession
	tagSkip
	tagRefuse
	tagRemove
)

// with mixes words into a digest. For given words it is one-to-one, so two digests that differ stay different.
func (d digest) with(words ...uint64) digest {
	for _, word := range words {
		d = (d ^ digest(word)) * 0x9e3779b97f4a7c15
		d ^= d >> 32
	}
	return d
}

// checksum uses the polynomial for which Go has the widest vector code.
func checksum(bytes []byte) uint64 {
	return uint64(len(bytes))<<32 | uint64(crc32.ChecksumIEEE(bytes))
}

func textChecksum(text string) (sum uint64) {
	for i := range len(text) {
		sum = uint64(digest(sum).with(uint64(text[i])))
	}
	return sum
}

// digestOutput adds an entry's replies and events to the digest. It hashes them in bulk, which is far cheaper than message by
// message. The parts are added up, so that the order in which sessions and streams were first used, or timers were
// cancelled, does not matter: no client can observe it.
//
// An entry that calls a hook always changes the digest, except in a log of version 1.
func (r *replica) digestOutput(chunks []stream.Output, version1 bool) {
	sum := r.cancelledTimers
	if !version1 {
		sum += r.refusedOrRemoved
	}
	r.cancelledTimers, r.refusedOrRemoved = 0, 0
	if hooks := r.position.Index; hooks > 0 && !version1 {
		sum += digest(tagHooks).with(uint64(hooks))
	}
	for _, s := range r.touched.sessions {
		if !version1 {
			_, last := s.outbox.Span()
			sum += digest(tagSession).with(uint64(s.ID()), s.epoch, s.applied, last)
		}
		if s.offered > 0 {
			sum += digest(tagReplies).with(uint64(s.ID()), checksum(s.outbox.Newest(s.offered)))
			s.offered = 0
		}
	}
	for _, out := range chunks {
		sum += digest(tagEvents).with(textChecksum(out.Stream), checksum(out.Chunk))
	}
	if sum != 0 {
		r.digest = r.digest.with(tagEntry, uint64(r.position.Entry), uint64(sum))
	}
}
