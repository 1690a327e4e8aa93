// Package dropcopy stores a stream of fills in SQLite, exactly once. The rows and the cursor after them go
// in one transaction, which ends only where an order's fills do, so it never parts the legs of a trade.
package dropcopy

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"

	_ "modernc.org/sqlite" // It needs no cgo.

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

const (
	eventsPerBatch = 4096
	timeLayout     = "2006-01-02T15:04:05.000000000Z" // Its fixed width makes it sort.

	// An order's id is text because SQLite's integers are signed.
	schema = `
CREATE TABLE IF NOT EXISTS fills (
	trade INTEGER NOT NULL, role TEXT NOT NULL, time TEXT NOT NULL, account TEXT NOT NULL, instrument TEXT NOT NULL,
	order_id TEXT NOT NULL, side TEXT NOT NULL, price INTEGER NOT NULL, quantity INTEGER NOT NULL, remaining INTEGER NOT NULL,
	PRIMARY KEY (trade, role)
) STRICT, WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS progress (one INTEGER PRIMARY KEY CHECK (one = 1), stream TEXT NOT NULL, cursor TEXT NOT NULL) STRICT`
)

// Store is a database that follows one stream. It is for one goroutine.
type Store struct {
	db     *sql.DB
	stream string
	cursor client.Cursor // the one in the database

	// tx holds the fills after cursor, if there are any.
	tx     *sql.Tx
	insert *sql.Stmt
}

// Open makes the database if need be. It refuses one that follows another stream.
func Open(path, stream string) (*Store, error) {
	// SQLite would let everyone read the file, and gives its other files the mode of this one.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	absolute, err := filepath.Abs(path)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	source := url.URL{Scheme: "file", Path: absolute, RawQuery: "_txlock=immediate&" +
		"_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)"}
	db, err := sql.Open("sqlite", source.String())
	if err != nil {
		return nil, err
	}
	s := &Store{db: db, stream: stream}
	if err := s.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("database %q: %w", path, err), db.Close())
	}
	return s, nil
}

func (s *Store) load() error {
	if _, err := s.db.Exec(schema); err != nil {
		return err
	}
	var stream, cursor string
	switch err := s.db.QueryRow(`SELECT stream, cursor FROM progress`).Scan(&stream, &cursor); {
	case errors.Is(err, sql.ErrNoRows):
		return nil
	case err != nil:
		return err
	case stream != s.stream:
		return fmt.Errorf("it follows the stream %q, not %q; use another file", stream, s.stream)
	}
	return s.cursor.UnmarshalText([]byte(cursor))
}

// Cursor is how far the database goes.
func (s *Store) Cursor() client.Cursor { return s.cursor }

// Follow stores fills until ctx ends or something fails. Call it once.
func (s *Store) Follow(ctx context.Context, config client.Config) error {
	subscription, err := client.Subscribe(ctx, config, s.stream, s.cursor)
	if err != nil {
		return err
	}
	defer subscription.Close()
	events := make([]client.Event, 0, eventsPerBatch)
	for {
		if events, err = subscription.ReceiveBatch(ctx, events); err != nil {
			return err
		}
		if err := s.add(events); err != nil {
			return fmt.Errorf("store the fills after %s: %w", s.cursor, err)
		}
	}
}

// add commits once for a batch, at its last end of an order. Any fills after that wait in the next transaction.
func (s *Store) add(events []client.Event) error {
	end := len(events) - 1
	for end >= 0 && !events[end].Last {
		end--
	}
	for i, event := range events {
		if err := s.begin(); err != nil {
			return err
		}
		if err := s.addFill(event); err != nil {
			return err
		}
		if i == end {
			if err := s.commit(event.Cursor); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) begin() (err error) {
	if s.tx != nil {
		return nil
	}
	if s.tx, err = s.db.Begin(); err != nil {
		return err
	}
	var moved bool
	if err := s.tx.QueryRow(`SELECT count(*) FROM progress WHERE cursor != ?`, s.cursor.String()).Scan(&moved); err != nil {
		return err
	} else if moved {
		return errors.New("another process is writing this database")
	}
	s.insert, err = s.tx.Prepare(`INSERT INTO fills VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`)
	return err
}

func (s *Store) addFill(event client.Event) error {
	if len(event.Payload) == 0 { // It opened the stream.
		return nil
	}
	f, ok := wire.DecodeFill(event.Payload)
	if !ok {
		return fmt.Errorf("event %s is not a fill; is this cluster running the exchange?", event.Cursor)
	}
	role := "taker"
	if f.Maker {
		role = "maker"
	}
	_, err := s.insert.Exec(int64(f.Trade), role, event.Time.UTC().Format(timeLayout), f.Account, f.Instrument.String(),
		strconv.FormatUint(uint64(f.ID), 10), f.Side.String(), f.Price, f.Quantity, f.Left)
	return err
}

func (s *Store) commit(cursor client.Cursor) error {
	if _, err := s.tx.Exec(`REPLACE INTO progress VALUES (1, ?, ?)`, s.stream, cursor.String()); err != nil {
		return err
	}
	if err := s.tx.Commit(); err != nil {
		return err
	}
	s.tx, s.cursor = nil, cursor
	return nil
}

// Close drops the fills of an order that has not ended. They come again.
func (s *Store) Close() error {
	if s.tx != nil {
		_ = s.tx.Rollback() // If it fails, closing does the same.
	}
	return s.db.Close()
}
