package streamstore

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/store"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// tableName is the file in which a table is built before it is ingested.
const tableName = "ingest.tmp"

// database is the Pebble database under a Store. It opens it, writes commits to it and keeps its first failure. What goes
// into a commit, and when, is the Store's to decide.
type database struct {
	options Options
	// handle is nil until there is something to write, so a service that never publishes has no database.
	handle atomic.Pointer[pebble.DB]
	// paths is set before handle.
	paths   []string
	failure store.Failure
	// These two belong to the committing goroutine.
	tables sstable.WriterOptions
	file   disk.Uncached
}

func (d *database) open() (*pebble.DB, error) {
	// The cache's size includes the memtables.
	options := &pebble.Options{MemTableSize: 8 << 20, CacheSize: 40 << 20, MaxOpenFiles: 64}
	// The rest keeps small what is on disk beside the tables: the WALs, of which Pebble keeps one more than this threshold,
	// the MANIFEST, and a compaction's output while its input is still there. Tables grow with the number of levels.
	options.MemTableStopWritesThreshold, options.MaxManifestFileSize, options.LBaseMaxBytes = 2, 1<<20, 16<<20
	options.TargetFileSizes = [...]int64{2 << 20, 2 << 20, 2 << 20, 4 << 20, 8 << 20, 16 << 20, 32 << 20}
	options.Experimental.MultiLevelCompactionHeuristic = pebble.NoMultiLevel{}
	// Chunks are written once and read in order, and compressing them would cost more than all the rest.
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.UniformDBCompressionSettings(sstable.NoCompression) })
	db, err := store.OpenPebble(d.options.FS, d.options.Dir, options, &d.failure, d.options.Logger)
	if err != nil {
		return nil, err
	}
	options.EnsureDefaults()
	d.tables = options.MakeWriterOptions(0, db.TableFormat())
	// Pebble keeps the options file that it has just written until it is opened again.
	described, err := pebble.Peek(d.options.Dir, d.options.FS)
	if err != nil {
		err = disk.Failedf("reading %s: %w", d.options.Dir, err)
	} else {
		d.paths = []string{d.options.Dir, described.OptionsFilename}
	}
	d.handle.Store(db)
	return db, err
}

func (d *database) close() {
	if db := d.handle.Load(); db != nil {
		_ = db.Close() // what was written was synced, and a failed write is already the store's failure
	}
}

// explain adds to an error what the operator can do about it.
func (d *database) explain(err error) error {
	const step = "start the node again, and if this comes back, move that directory away: " +
		"the node then fetches what other members have, and counts the rest as trimmed"
	switch unread := d.failure.Unread(); {
	case errors.Is(err, disk.ErrFailed), errors.Is(err, disk.ErrNewer):
		return err
	case unread != nil:
		return fmt.Errorf("%w, and the streams have failed: %w", unread, err)
	case errors.Is(err, errOtherCluster):
		return fmt.Errorf("the streams in %s cannot be used: %w; %s", d.options.Dir, err, step)
	}
	return disk.Damaged(fmt.Errorf("the streams in %s %w: %w; %s", d.options.Dir, ErrDamaged, err, step))
}

// err is why the database has stopped working, or nil.
func (d *database) err() error {
	if err := d.failure.Err(); err != nil {
		return d.explain(err)
	}
	return nil
}

// apply makes a commit durable. It ingests the tables first, and then writes the batch with the streams' heads. No reader
// looks beyond a head, so the commit takes effect only with the batch. Set never fails on a batch without an index.
func (d *database) apply(c *commit) (err error) {
	db := d.handle.Load()
	if db == nil {
		if db, err = d.open(); err != nil {
			return err
		}
	}
	var key, value []byte
	ingested := map[*state]bool{}
	for _, change := range c.changes {
		key, value = append(append(key[:0], headSpace), change.state.name...), change.record.appendTo(value[:0])
		_ = c.batch.Set(key, value, nil)
		if change.ownTable {
			if err := d.ingest(db, c, change.state); err != nil {
				return cmp.Or(d.failure.Err(), disk.Failedf("adding a table to %s: %w", d.options.Dir, err))
			}
			ingested[change.state] = true
		}
	}
	for _, item := range c.staged {
		chunk := c.chunk(item)
		header := stream.Peek(chunk)
		key = chunkKey(key[:0], item.state.name, header.Last())
		if !item.atEnd || !ingested[item.state] {
			_ = c.batch.Set(key, chunk, nil)
		}
		key, value = timeKey(key[:0], header.Time, item.state.name, header.Last()), binary.AppendUvarint(value[:0], uint64(len(chunk)))
		_ = c.batch.Set(key, value, nil)
	}
	if value, err = binary.Append(value[:0], binary.LittleEndian, c.meta); err != nil {
		return err
	}
	_ = c.batch.Set(metaKey, value, nil)
	_ = c.batch.Set(commitKey(c.meta.Commits), nil, nil)
	if c.meta.Commits == 1 {
		_ = c.batch.Set(commitKey(0), nil, nil)
	} else {
		_ = c.batch.Delete(commitKey(c.meta.Commits-1), nil)
	}
	return cmp.Or(db.Apply(&c.batch, pebble.Sync), d.failure.Err())
}

func (d *database) ingest(db *pebble.DB, c *commit, st *state) error {
	path := d.options.FS.PathJoin(d.options.Dir, tableName)
	file, err := d.options.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	d.file.Start(file)
	table := sstable.NewWriter(&d.file, d.tables)
	var key []byte
	for _, item := range c.staged {
		if item.state == st && item.atEnd && err == nil {
			header := stream.Peek(c.chunk(item))
			key = chunkKey(key[:0], st.name, header.Last())
			err = table.Set(key, c.chunk(item))
		}
	}
	if err = errors.Join(err, table.Close(), file.Close()); err != nil {
		return err
	}
	return db.Ingest(context.Background(), []string{path})
}

// dropUnfinished removes the chunks of a commit that a crash interrupted between its tables and its batch.
func (d *database) dropUnfinished(db *pebble.DB, streams map[string]*state) error {
	if err := d.options.FS.Remove(d.options.FS.PathJoin(d.options.Dir, tableName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return disk.Failedf("tidying %s: %w", d.options.Dir, err)
	}
	iter, err := db.NewIter(nil)
	if err != nil {
		return err
	}
	var unfinished pebble.Batch
	for name, st := range streams {
		from, to := chunkKey(nil, name, st.durable.Last+1), chunkKey(nil, name, math.MaxUint64)
		iter.SetBounds(from, to)
		if iter.First() {
			_ = unfinished.DeleteRange(from, to, nil)
		} else if iter.Error() != nil {
			break
		}
	}
	if err := iter.Close(); err != nil || unfinished.Empty() {
		return err
	}
	return cmp.Or(db.Apply(&unfinished, pebble.Sync), d.failure.Err())
}

// checkCommits detects that commits before the latest are lost, which happens when Pebble's MANIFEST is damaged.
// Then commit key 0 is missing, or a key that a lost commit deleted is back. Losing only the latest is no worse than a crash.
func checkCommits(db pebble.Reader, commits uint64) error {
	iter, err := db.NewIter(&pebble.IterOptions{LowerBound: []byte{commitSpace}, UpperBound: []byte{commitSpace + 1}})
	if err != nil {
		return err
	}
	var found []uint64
	for ok := iter.First(); ok; ok = iter.Next() {
		found = append(found, binary.BigEndian.Uint64(iter.Key()[1:]))
	}
	if err := iter.Close(); err != nil {
		return err
	}
	if want := []uint64{0, commits}; commits > 0 && !slices.Equal(found, want) {
		return errors.New("the database has lost some of its earlier writes")
	}
	return nil
}

// countKeyBytes is for a store whose meta lacks the sum.
func countKeyBytes(db pebble.Reader) (sum int64, _ error) {
	iter, err := db.NewIter(&pebble.IterOptions{LowerBound: []byte{timeSpace}, UpperBound: []byte{timeSpace + 1}})
	if err != nil {
		return 0, err
	}
	for ok := iter.First(); ok; ok = iter.Next() {
		_, name, _ := splitTimeKey(iter.Key())
		sum += keyBytes(name)
	}
	return sum, iter.Close()
}

var errOtherCluster = errors.New("they are of another cluster, or of another incarnation of this one")

// decodeMeta refuses a store that a newer build wrote, or that belongs to another cluster. KeyBytes is 0 if it is not stored.
func decodeMeta(value []byte, o Options) (m meta, _ error) {
	_, err := binary.Decode(slices.Concat(value, make([]byte, binary.Size(m.KeyBytes))), binary.LittleEndian, &m)
	switch {
	case len(value) >= 4 && binary.LittleEndian.Uint32(value) > formatVersion:
		return m, disk.Newer(o.Dir, int(binary.LittleEndian.Uint32(value)), formatVersion)
	case err == nil && m.Incarnation != o.Incarnation:
		return m, errOtherCluster
	}
	return m, err
}
