package log

import (
	"errors"
	"fmt"
	"math"
	"sort"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/safeguard"
)

const (
	// runBytes is the most that one disk read takes, unless a single entry is larger.
	runBytes = 256 << 10
	// runEntries bounds the work done in one hold of Log.mu.
	runEntries = 2048
)

// run is a stretch of consecutive entries in one file, fetched by one read. It is valid only in
// the generation in which it was planned.
type run struct {
	generation uint64
	file       *file
	first      lockstep.Position
	places     []place
	data       []byte
}

// place is where a record is in its file.
type place struct{ from, to int64 }

// plan locates entries from low, below high, until their size passes maxBytes. The caller holds mu.
func (l *Log) plan(r *run, low, high lockstep.Position, maxBytes int64) {
	files := l.segments
	if low < l.segmentsStart() {
		files = l.tails
	}
	r.file = files[sort.Search(len(files), func(i int) bool { return files[i].end > low })]
	r.generation, r.first, r.places = l.generation.Load(), low, r.places[:0]
	for i := low; i < min(high, r.file.end, low+runEntries) && maxBytes >= 0; i++ {
		from, size := l.index.at(i).offset(), l.index.size(i)
		if i > low && from+size-r.places[0].from > runBytes {
			break
		}
		r.places = append(r.places, place{from, from + size})
		maxBytes -= size
	}
}

func (r *run) size() int64 { return r.places[len(r.places)-1].to - r.places[0].from }

func (r *run) fetch(buffer []byte) error {
	r.data = buffer
	return r.file.readAt(buffer, r.places[0].from)
}

func (r *run) holds(i lockstep.Position) bool {
	return i >= r.first && i-r.first < lockstep.Position(len(r.places))
}

func (r *run) decode(i lockstep.Position, e *Entry) error {
	p, origin := r.places[i-r.first], r.places[0].from
	b := r.data[p.from-origin : p.to-origin]
	if !isRecord(b, r.file.salt, p.from) || !parseRecord(b, e) || e.Index != i {
		return lateDamage(r.file.path, p.from, fmt.Sprintf("entry %d fails its checksum", i))
	}
	return nil
}

// checkHeld returns an error unless the log holds low through last. The caller holds mu.
func (l *Log) checkHeld(low, last lockstep.Position) error {
	switch {
	case l.closed:
		return errClosed
	case low < l.index.first:
		return fmt.Errorf("%w: wanted %d, and the first is %d", ErrGone, low, l.index.first)
	case last >= l.index.end:
		return fmt.Errorf("log: entry %d is past the last, %d", last, l.index.end-1)
	}
	return nil
}

// Entries returns the entries in [low, high), committed or not, as they were at one instant. It
// stops after the entry that takes their stored size past maxBytes. The log never reuses the memory,
// but Data may be shared, and must not be changed.
func (l *Log) Entries(low, high lockstep.Position, maxBytes int) ([]Entry, error) {
	if low > high {
		return nil, fmt.Errorf("log: the range [%d, %d) runs backwards", low, high)
	}
	if low == high {
		return nil, nil
	}
	for {
		generation := l.generation.Load()
		entries, err := l.gather(low, high, int64(max(maxBytes, 0)))
		if generation == l.generation.Load() {
			return entries, err
		}
	}
}

// gather's result, error included, counts only if the generation stayed the same throughout.
func (l *Log) gather(low, high lockstep.Position, budget int64) ([]Entry, error) {
	var entries []Entry
	var r run
	for i := low; i < high && budget >= 0; {
		l.mu.Lock()
		if err := l.checkHeld(low, high-1); err != nil {
			l.mu.Unlock()
			return nil, err
		}
		if entries == nil {
			before := l.index.bytesBefore(low)
			count := sort.Search(int(high-low), func(n int) bool {
				return l.index.bytesBefore(low+lockstep.Position(n))-before > budget
			})
			entries = make([]Entry, 0, count)
		}
		if l.cache.holds(i) {
			for end := min(high, i+runEntries); i < end && budget >= 0; i++ {
				entries = append(entries, *l.cache.at(i))
				budget -= l.index.size(i)
			}
			l.mu.Unlock()
			continue
		}
		l.plan(&r, i, high, budget)
		l.mu.Unlock()

		if err := r.fetch(make([]byte, r.size())); err != nil {
			return nil, err
		}
		for ; r.holds(i); i++ {
			var e Entry
			if err := r.decode(i, &e); err != nil {
				return nil, err
			}
			entries = append(entries, e)
			budget -= recordSize(e.Data)
		}
	}
	return entries, nil
}

// Reader reads committed entries. It belongs to one goroutine, holds no file open and need not be closed.
type Reader struct {
	log    *Log
	run    run // committed entries only
	buffer scratch
}

// NewReader returns a reader of the log's committed entries.
func (l *Log) NewReader() *Reader { return &Reader{log: l} }

// Read returns entry i, whose Data is valid until the next Read and must not be changed. It fails
// above the commit position, and with ErrGone below the first entry held.
func (r *Reader) Read(i lockstep.Position) (e Entry, err error) {
	l := r.log
	for !r.run.holds(i) || r.run.generation != l.generation.Load() {
		commit := l.CommitPosition()
		if safeguard.Removed(safeguard.CommitBound) {
			commit = math.MaxInt64
		}
		l.mu.Lock()
		err := l.checkHeld(i, i)
		if err == nil && i > commit {
			err = fmt.Errorf("log: entry %d is above the commit position, %d", i, commit)
		}
		if err != nil {
			l.mu.Unlock()
			return Entry{}, err
		}
		if l.cache.holds(i) {
			e = *l.cache.at(i)
			l.mu.Unlock()
			return e, nil
		}
		last := i
		if r.run.holds(i - 1) {
			last = min(commit, l.index.end-1)
		}
		l.plan(&r.run, i, last+1, math.MaxInt64)
		l.mu.Unlock()

		if err := r.run.fetch(r.buffer.get(r.run.size())); err != nil {
			r.run.places = r.run.places[:0]
			// A file is closed only after it has left the index, so the next look-up says why.
			if !errors.Is(err, errClosed) {
				return Entry{}, err
			}
		}
	}
	if err := r.run.decode(i, &e); err != nil {
		r.run.places = r.run.places[:0]
		return Entry{}, err
	}
	return e, nil
}
