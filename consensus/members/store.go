package members

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/store"
)

const recordKey = "roll"

// Format stores the record of a new directory; see NewRecord.
func Format(s *store.Store, self lockstep.MemberID, directories map[lockstep.MemberID]ids.Directory) error {
	return s.Put(recordKey, NewRecord(self, directories))
}

// IsConfirmed is false for a founder's directory that has never been allowed to take part.
func IsConfirmed(s *store.Store) (bool, error) {
	var record Record
	_, err := s.Get(recordKey, &record)
	return record.Confirmed, err
}

// IsBanned reports whether a directory has been found to be an older copy, or to have forked.
func IsBanned(s *store.Store) (bool, error) {
	var record Record
	_, err := s.Get(recordKey, &record)
	return record.Ban() != nil, err
}

// NoteCrash is for a log that has just been opened, and was not sealed. A directory of version 1 has kept no
// AcksNote, so nothing else shows that it crashed; and opening the log has sealed it.
func NoteCrash(s *store.Store) error {
	var record Record
	if _, err := s.Get(recordKey, &record); err != nil || record.KeepsNote || record.Run == 0 {
		return err
	}
	record.Doubt = NoNote
	return s.Put(recordKey, record)
}

// storedRegistry shares a Registry and a History among goroutines, and keeps them in the store.
type storedRegistry struct {
	store *store.Store
	// raft is nil until the run begins.
	raft Raft

	// mu guards rules. It is held while a record is stored.
	mu    disk.Mutex
	rules *Registry
	// stored is a copy of the record, for those who must not wait for the disk.
	stored atomic.Pointer[Record]

	// The history is stored with each record, and the log has what has been added since.
	historyMu sync.Mutex
	history   History
}

// openRegistry refuses a directory that has been banned.
func openRegistry(s *store.Store, self Identity) (*storedRegistry, error) {
	var record Record
	if _, err := s.Get(recordKey, &record); err != nil {
		return nil, err
	}
	if ban := record.Ban(); ban != nil {
		return nil, ban.Err(self.Path)
	}
	r := &storedRegistry{store: s, rules: NewRegistry(self, record)}
	r.stored.Store(&record)
	r.addHistory(record.History...)
	return r, nil
}

// record never waits for the disk.
func (r *storedRegistry) record() Record { return *r.stored.Load() }

// decide applies a rule, and stores the record that it asks for. If that fails, so does the node.
func (r *storedRegistry) decide(rule func(*Registry) Decision) Decision {
	r.mu.Lock()
	defer r.mu.Unlock()
	d := rule(r.rules)
	if d.Store == nil {
		return d
	}
	membership, _ := r.raft.Membership()
	next := d.Store.Refreshed(membership, r.knownHistory())
	if err := r.store.Put(recordKey, next); err != nil {
		r.raft.Fail(err)
		return Decision{Refusal: err}
	}
	r.rules.Record = next
	r.stored.Store(&next)
	return d
}

// update stores a changed record. If that fails, so does the node.
func (r *storedRegistry) update(change func(*Record)) error {
	return r.decide(func(rules *Registry) Decision {
		next := rules.Record
		change(&next)
		return Decision{Store: &next}
	}).Refusal
}

// read waits for any record that is being stored.
func (r *storedRegistry) read(look func(*Registry)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	look(r.rules)
}

func (r *storedRegistry) knownHistory() History {
	r.historyMu.Lock()
	defer r.historyMu.Unlock()
	return r.history
}

func (r *storedRegistry) addHistory(points ...Point) {
	r.historyMu.Lock()
	defer r.historyMu.Unlock()
	for _, p := range points {
		r.history.Add(p)
	}
}

// storeHistory writes only if there is something new.
func (r *storedRegistry) storeHistory() {
	if history := r.knownHistory(); !slices.Equal(history.Points(), r.record().History) {
		_ = r.update(func(*Record) {}) // an error has failed the node
	}
}
