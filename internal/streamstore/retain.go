package streamstore

import (
	"context"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

const (
	retainInterval = 200 * time.Millisecond
	// compactionPoll is how often Retain looks whether Pebble has made room.
	compactionPoll = 5 * time.Millisecond
	// archivePatience is how long the archive may hold writers up in one round. After that, events pile up instead.
	archivePatience = 50 * time.Millisecond
)

// Retain trims the store and gives the space back to the disk, until the context ends or the store fails. Meanwhile Append
// and Fill wait if it falls behind, though not for an archive or a view. It asks for the retention before each round, and
// tells archiveFailed of the archive's errors.
func (s *Store) Retain(ctx context.Context, retention func(Space) Retention, archiveFailed func(error)) {
	defer s.stopLimiting()
	sweep, retryAt := sweep{store: s}, time.Now()
	timer := time.NewTimer(retainInterval)
	defer timer.Stop()
	for ctx.Err() == nil && s.Err() == nil {
		u := s.measure()
		r := retention(u.Space)
		limit := min(r.MaxBytes, maxLimit)
		s.changeAllowance(func(a *allowance) { a.update(u, ceiling(limit)) })
		durable, _ := s.live()
		s.hasSurplus.Store(sweep.isWorthwhile(u.data, min(durable, withKeys(limit))))

		moreDue := false
		if !time.Now().Before(retryAt) {
			var err error
			moreDue, err = s.trimPatiently(r)
			if err != nil && s.Err() == nil && ctx.Err() == nil {
				archiveFailed(err)
				retryAt = time.Now().Add(retainInterval)
			}
		}
		moreDeleted, err := sweep.step(ctx, u)
		if err != nil && ctx.Err() == nil {
			_ = s.fail(err) // the node stops for it
		}
		if moreDue || moreDeleted {
			continue
		}

		if _, live := s.live(); u.busy && u.data+u.passing+spareBytes > ceiling(max(limit, live)) {
			timer.Reset(compactionPoll)
		} else {
			s.changeAllowance(func(a *allowance) { a.raise(u.stored + spareBytes) })
			timer.Reset(retainInterval)
		}
		select {
		case <-ctx.Done():
		case <-s.grown:
		case <-timer.C:
		}
	}
}

// HasSurplus reports whether, at Retain's last look, trimming to the size limit and reclaiming would have given space back.
// An open view keeps that from happening.
func (s *Store) HasSurplus() bool { return s.hasSurplus.Load() }

func (s *Store) stopLimiting() { s.changeAllowance(func(a *allowance) { a.raise(unlimited) }) }

// trimPatiently is Trim, but lets writers go on if the archive is slow.
func (s *Store) trimPatiently(r Retention) (bool, error) {
	if archive, patience := r.Archive, archivePatience; archive != nil {
		r.Archive = func(name string, events []lockstep.Event) error {
			begun, timer := time.Now(), time.AfterFunc(patience, s.stopLimiting)
			defer timer.Stop()
			err := archive(name, events)
			patience -= time.Since(begun)
			return err
		}
	}
	return s.Trim(r)
}
