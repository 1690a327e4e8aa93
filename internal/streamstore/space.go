package streamstore

import (
	"math"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// For a limit L, the directory stays within 1.25 L + fixedBytes, which is shared out in this order:
//
//	L                  chunks
//	L/16 + 4 MiB       their keys, beyond which chunks are trimmed early: see withKeys
//	1/8 of both, 8 MiB deleted data, beyond which it is reclaimed: see tolerated
//	to 1.2 L + 28 MiB  what arrives meanwhile, beyond which writers wait: see ceiling
//	the rest           the WALs, the MANIFEST and the output of a compaction
const fixedBytes = 128 << 20

const (
	// maxLimit is as good as none, and leaves room for the sums here.
	maxLimit  = 1 << 60
	unlimited = 1 << 62
	// measureBytes is how much may be stored before Retain looks at the disk ahead of its time.
	measureBytes = 8 << 20
	// spareBytes is the most that writers may add above the ceiling between two of those looks.
	spareBytes = 2 * measureBytes
)

func withKeys(limit int64) int64 { return limit + limit/16 + 4<<20 }
func tolerated(live int64) int64 { return live/8 + 8<<20 }
func ceiling(limit int64) int64  { return limit + limit/5 + 28<<20 }

// LimitWithin returns the largest Retention.MaxBytes that keeps the directory within a size. It may be negative.
func LimitWithin(diskBytes int64) int64 { return (diskBytes - fixedBytes) / 5 * 4 }

// Space is the state of the store's disk.
type Space struct {
	// Files is the size of the directory.
	Files int64
	// Free is math.MaxInt64 if the file system does not say.
	Free int64
	meta meta
}

// Exceeds reports whether a Retention.MaxBytes would trim anything.
func (s Space) Exceeds(limit int64) bool { return s.meta.exceeds(limit) }

func (m meta) exceeds(limit int64) bool {
	return m.Bytes > limit || m.Bytes+m.KeyBytes > withKeys(min(limit, maxLimit))
}

// DiskBytes is the size of the store's files. It may wait for the disk.
func (s *Store) DiskBytes() int64 {
	if db := s.db.handle.Load(); db != nil {
		return int64(db.Metrics().DiskSpaceUsage())
	}
	return 0
}

// usage is one measurement of the database.
type usage struct {
	Space
	// data is the tables, and what has yet to be flushed to one.
	data int64
	// passing is files that await removal, and the room that a compaction of level 0 will need.
	passing int64
	// busy is whether Pebble is doing anything about that.
	busy bool
	// stored is the allowance's, from just before.
	stored int64
}

// measure may wait for the disk, so no reader calls it.
func (s *Store) measure() (u usage) {
	s.mu.Lock()
	u.meta, u.stored, u.Free = s.meta, s.allowance.stored, math.MaxInt64
	s.allowance.measureAt = u.stored + measureBytes
	s.mu.Unlock()
	db := s.db.handle.Load()
	if db == nil {
		return u
	}
	m := db.Metrics()
	tables := m.Table.Local
	u.Files, u.Free = int64(m.DiskSpaceUsage()), disk.Free(s.db.options.FS, s.db.options.Dir)
	u.data, u.passing = int64(tables.LiveSize+m.WAL.Size), int64(tables.ObsoleteSize+tables.ZombieSize)+m.Levels[0].TablesSize
	u.busy = m.Compact.NumInProgress > 0 || tables.ObsoleteSize > 0
	return u
}

// allowance makes writers wait when they are faster than trimming and reclaiming. Its numbers are running totals of
// the weight of chunks, keys included. The store's lock guards it.
type allowance struct {
	staged, stored int64
	// limit is the value of staged above which writers wait.
	limit int64
	// measureAt is the value of stored at which Retain is woken.
	measureAt int64
	// freed is how much less the disk held than had been stored, at the last measurement.
	freed int64
}

// update lets writers fill the disk up to a ceiling. A store may be far above that, as when its limit has been lowered.
// Writers do not wait for all of that to go: they get half of what is freed.
func (a *allowance) update(u usage, ceiling int64) {
	freed := u.stored - u.data - u.passing
	a.limit = max(ceiling+freed, min(a.limit+(freed-a.freed)/2, u.stored+spareBytes))
	a.freed = freed
}

// raise lets writers go on to a limit, when they would gain nothing by waiting.
func (a *allowance) raise(limit int64) { a.limit = max(a.limit, limit) }

func (s *Store) changeAllowance(change func(*allowance)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.allowance)
	s.committed.Broadcast()
}

// live returns the most that the chunks and their keys need on disk: those that are durable, and all.
func (s *Store) live() (durable, all int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all = s.meta.Bytes + s.meta.KeyBytes
	return all - (s.allowance.staged - s.allowance.stored), all
}
