package archive

import (
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
)

// Point is a place in the log: after an entry, with the cluster time and the fence that an agent has there.
type Point struct {
	Position  lockstep.Position `json:"position"`
	Time      int64             `json:"time"`
	Term      lockstep.Term     `json:"term"`
	NextBatch uint64            `json:"next_batch"`
}

// PointOf is where an agent stands.
func PointOf(p control.Progress) Point {
	return Point{Position: p.Applied, Time: p.Time, Term: p.Term, NextBatch: p.NextBatch}
}

// When is the cluster time.
func (p Point) When() time.Time { return time.Unix(0, p.Time).UTC() }

// After returns the point after the next entry. It follows the fence as the agent does, since a batch that is skipped moves no time.
func (p Point) After(entry control.Entry, scratch *batch.Batch) (Point, error) {
	p.Position++
	if len(entry.Data) == 0 || batch.IsReport(entry.Data) {
		return p, nil
	}
	if err := scratch.Decode(entry.Data); err != nil {
		return p, fmt.Errorf("entry %d cannot be decoded; was it written by a newer build? %w", p.Position, err)
	}
	if fence := (batch.Fence{Term: p.Term, Next: p.NextBatch}); fence.Admit(entry.Term, scratch) {
		p.Time, p.Term, p.NextBatch = max(p.Time, scratch.Time), fence.Term, fence.Next
	}
	return p, nil
}
