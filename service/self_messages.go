package service

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/run"
)

// The service's messages to itself never enter the log. Every replica queues the same ones, and the
// leader only sees to it that a next entry comes, as it does for a timer that is due.

func (r *replica) Offer(msg []byte) error {
	r.mustBeApplying("Offer")
	if err := r.checkSize(msg); err != nil {
		return err
	}
	if int64(r.selfMessages.Size()+run.Overhead+len(msg)) > r.limits.OutboxHardBytes {
		return ErrQueueFull
	}
	copy(r.selfMessages.Append(len(msg)), msg)
	r.digest = r.digest.with(tagOffer, checksum(msg))
	return nil
}

// checkSize enforces MaxMessageBytes. In a session's hook it allows what that session may send, which is more if the
// limit has been lowered since the session began.
func (r *replica) checkSize(msg []byte) error {
	if size := int64(len(msg)); size > r.limits.MaxMessageBytes && (r.current == nil || size > r.current.maxMessage) {
		return fmt.Errorf("%w: it has %d bytes, and the cluster's limit is %d", ErrTooLarge, len(msg), r.limits.MaxMessageBytes)
	}
	return nil
}

func (r *replica) deliverSelfMessages(through uint64) {
	for r.selfMessages.Head().Number < through {
		// The hook may offer again, which can move the queue's bytes.
		one := r.selfMessages.Take(1)
		c := hookCall{hook: batch.HookSelfMessage, number: one.First}
		r.delivering = append(r.delivering[:0], one.Next()...)
		r.call(c, nil, func() { r.service.OnSelfMessage(r.delivering) })
		r.leave()
	}
	r.selfMessages.Shrink()
}

// nextDeadline is the cluster time at which an entry is needed even if no client sends anything.
func (r *replica) nextDeadline() (int64, bool) {
	if r.selfMessages.Size() > 0 {
		return r.time, true
	}
	return r.timers.earliest()
}
