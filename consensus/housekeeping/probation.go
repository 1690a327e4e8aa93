package housekeeping

import (
	"errors"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const (
	probationKey = "trial"
	// maxProbation bounds one, for a node that never catches up.
	maxProbation = 10 * time.Minute
)

// Probation is the time from a node's start until it has caught up. Its build may yet turn out to replay otherwise, and
// an image that it takes meanwhile may hold a wrong state, from which the build before could not start. So no file is
// removed to make way for such an image. A probation that is cut short goes on at the next start.
type Probation struct {
	records *store.Store
	images  *snapshot.Store
	begun   time.Time
	record  probationRecord
}

type probationRecord struct {
	Running bool `json:"running"`
	// Newest is the image that the node had before.
	Newest lockstep.Position `json:"newest"`
}

// BeginProbation must come before the agent starts.
func BeginProbation(records *store.Store, images *snapshot.Store, now time.Time) (*Probation, error) {
	p := &Probation{records: records, images: images, begun: now}
	if _, err := records.Get(probationKey, &p.record); err != nil || p.record.Running {
		return p, err
	}
	p.record = probationRecord{Running: true, Newest: images.Newest().Position}
	return p, records.Put(probationKey, p.record)
}

// keepsFiles reports whether nothing may be trimmed.
func (p *Probation) keepsFiles(end bool, now time.Time) bool {
	if p.record.Running && (end || now.Sub(p.begun) > maxProbation) {
		p.record = probationRecord{}
		_ = p.records.Put(probationKey, p.record) // a failure is the store's, which stops the node
	}
	return p.record.Running && p.images.Newest().Position > p.record.Newest
}

// WithdrawImages sets aside the images that were taken on probation, once the node has stopped because its replay has
// differed. Those through the position of Raft's snapshot stay, since they have come from a leader.
func (p *Probation) WithdrawImages(raftSnapshot lockstep.Position) (err error) {
	for _, image := range p.images.List() {
		if p.record.Running && image.Position > max(p.record.Newest, raftSnapshot) {
			err = errors.Join(err, p.images.Withdraw(image))
		}
	}
	return err
}
