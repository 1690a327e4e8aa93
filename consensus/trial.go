package consensus

import (
	"errors"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const (
	trialKey = "trial"
	// maxTrial bounds one, for a node that never catches up.
	maxTrial = 10 * time.Minute
)

// trial is the time from a node's start until it has caught up. Its build may yet turn out to replay otherwise, and an
// image that it takes meanwhile may hold a wrong state, from which the build before could not start. So no file makes
// way for such an image. A trial that is cut short goes on at the next start.
type trial struct {
	records *store.Store
	images  *snapshot.Store
	begun   time.Time
	record  trialRecord
}

type trialRecord struct {
	Running bool `json:"running"`
	// Newest is the image that the node had before.
	Newest ids.Position `json:"newest"`
}

func (t *trial) begin(records *store.Store, images *snapshot.Store) error {
	t.records, t.images, t.begun = records, images, time.Now()
	if _, err := records.Get(trialKey, &t.record); err != nil || t.record.Running {
		return err
	}
	t.record = trialRecord{Running: true, Newest: images.Newest().Position}
	return records.Put(trialKey, t.record)
}

// keepsFiles reports whether nothing may be trimmed. It is for the housekeeper's goroutine.
func (t *trial) keepsFiles(end bool) bool {
	if t.record.Running && (end || time.Since(t.begun) > maxTrial) {
		t.record = trialRecord{}
		_ = t.records.Put(trialKey, t.record) // a failure is the store's, which stops the node
	}
	return t.record.Running && t.images.Newest().Position > t.record.Newest
}

// WithdrawImages sets aside the images of a node's trial, once it has stopped because its replay has differed.
func (m *Module) WithdrawImages() (err error) {
	for _, image := range m.images.List() {
		// One that Raft's snapshot covers has come from a leader.
		if t := m.trial.record; t.Running && image.Position > max(t.Newest, m.log.Marker().Index) {
			err = errors.Join(err, m.images.Withdraw(image))
		}
	}
	return err
}
