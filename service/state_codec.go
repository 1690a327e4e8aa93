package service

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// The agent's section of an image is a stateRecord, the service's messages to itself, each stream's name
// and last number in the order of the names, each session in id order, each timerRecord in firing
// order, and a configRecord, all packed little-endian. A change to any of them is a new image format version.
// Then comes a silenceRecord for each session that has a silence, in id order. If any session has an address or is
// dismissed, a silenceRecord of zeros follows, and then an originRecord for every session.

type stateRecord struct {
	History        lockstep.History
	Formatted      lockstep.Incarnation
	Fence          batch.Fence
	Time           int64
	Suspended      bool
	Dispute        batch.Check
	Limits         lockstep.Limits
	Random         [20]byte
	LastSession    SessionID
	NextTimerOrder uint64
	Streams        uint64
	Sessions       uint64
	Timers         uint64
}

// sessionRecord is followed by three texts (the principal, the name and that of the close), and the unacked replies.
type sessionRecord struct {
	ID           SessionID
	TokenHash    batch.TokenHash
	Connection   uint64
	Epoch        uint64
	Admin        bool
	Disconnected bool
	Inherited    bool
	Timeouts     batch.Timeouts
	MaxMessage   int64
	Applied      uint64
	CloseCause   CloseCause
	CloseCode    uint32
}

// silenceRecord is no part of sessionRecord because a log that has no silences records the digests of images that
// have none, and its replay must give the same bytes.
type silenceRecord struct {
	Session SessionID
	Silence batch.Silence
}

// originRecord is followed by a text, the address. It stands apart for the same reason.
type originRecord struct{ Dismissed bool }

// runRecord is followed by the run's bytes.
type runRecord struct {
	First        uint64
	Count, Bytes uint32
}

func (r *replica) record() (stateRecord, error) {
	random, err := r.random.MarshalBinary()
	if err != nil {
		return stateRecord{}, err
	}
	return stateRecord{
		History: r.history, Formatted: r.formatted,
		Fence: r.fence, Time: r.time, Suspended: r.suspended, Dispute: r.dispute, Limits: r.limits, Random: [20]byte(random),
		LastSession: r.lastSession, NextTimerOrder: r.timers.nextOrder,
		Streams: uint64(len(r.streams.byName)), Sessions: uint64(len(r.sessions.ordered)), Timers: uint64(r.timers.count),
	}, nil
}

func (r *replica) writeState(w io.Writer) error {
	state, err := r.record()
	if err != nil {
		return err
	}
	err = binary.Write(w, binary.LittleEndian, state)
	if err = errors.Join(err, writeRun(w, r.selfMessages.Read(new(run.Cursor), math.MaxInt))); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(r.streams.byName)) {
		if err := errors.Join(writeText(w, name), binary.Write(w, binary.LittleEndian, r.streams.last(name))); err != nil {
			return err
		}
	}
	for _, s := range r.sessions.ordered {
		if err := s.write(w); err != nil {
			return err
		}
	}
	return cmp.Or(binary.Write(w, binary.LittleEndian, r.timers.inOrder()), writeConfig(w, r.config.Save()), r.writeSilences(w), r.writeOrigins(w))
}

func (r *replica) writeSilences(w io.Writer) error {
	var records []silenceRecord
	for _, s := range r.sessions.ordered {
		if s.silence != (batch.Silence{}) {
			records = append(records, silenceRecord{Session: s.ID(), Silence: s.silence})
		}
	}
	return binary.Write(w, binary.LittleEndian, records)
}

func (r *replica) writeOrigins(w io.Writer) error {
	if !slices.ContainsFunc(r.sessions.ordered, func(s *ClientSession) bool { return s.address != "" || s.dismissed }) {
		return nil
	}
	err := binary.Write(w, binary.LittleEndian, silenceRecord{})
	for _, s := range r.sessions.ordered {
		err = cmp.Or(err, binary.Write(w, binary.LittleEndian, originRecord{Dismissed: s.dismissed}), writeText(w, s.address))
	}
	return err
}

func (s *ClientSession) record() sessionRecord {
	return sessionRecord{
		ID: s.ID(), TokenHash: s.tokenHash, Connection: s.connection, Epoch: s.epoch, Admin: s.admin, Disconnected: s.disconnected,
		Timeouts: s.timeouts, MaxMessage: s.maxMessage, Applied: s.applied, CloseCause: s.reason.Cause, CloseCode: s.reason.Code, Inherited: s.inherited,
	}
}

func (s *ClientSession) write(w io.Writer) error {
	return errors.Join(
		binary.Write(w, binary.LittleEndian, s.record()),
		writeText(w, s.name.principal), writeText(w, s.name.name), writeText(w, s.reason.Text), writeRun(w, s.outbox.Unacked()),
	)
}

// writeText writes a 16-bit length, and the bytes.
func writeText(w io.Writer, text string) error {
	_, err := w.Write(append(binary.LittleEndian.AppendUint16(nil, uint16(len(text))), text...))
	return err
}

func writeRun(w io.Writer, items run.Run) error {
	recordErr := binary.Write(w, binary.LittleEndian, runRecord{First: items.First, Count: items.Count, Bytes: uint32(len(items.Bytes))})
	_, err := w.Write(items.Bytes)
	return errors.Join(recordErr, err)
}

func (r *replica) readState(from io.Reader) error {
	var state stateRecord
	if err := binary.Read(from, binary.LittleEndian, &state); err != nil {
		return fmt.Errorf("the agent's state: %w", err)
	}
	r.history, r.formatted = state.History, state.Formatted
	r.fence, r.time, r.suspended, r.limits = state.Fence, state.Time, state.Suspended, state.Limits
	r.dispute, r.lastSession, r.timers.nextOrder = state.Dispute, state.LastSession, state.NextTimerOrder
	if err := r.random.UnmarshalBinary(state.Random[:]); err != nil {
		return err
	}
	queued, err := readRun(from, 0)
	if err != nil {
		return fmt.Errorf("the service's messages to itself: %w", err)
	}
	r.selfMessages = run.NewQueue(queued.First - 1)
	r.selfMessages.AppendRun(queued)
	for i := range state.Streams {
		var last uint64
		name, err := readText(from)
		if err = cmp.Or(err, stream.CheckName(name), binary.Read(from, binary.LittleEndian, &last)); err != nil {
			return fmt.Errorf("stream %d of %d: %w", i+1, state.Streams, err)
		}
		r.streams.add(name, last)
	}
	for i := range state.Sessions {
		if err := r.readSession(from); err != nil {
			return fmt.Errorf("session %d of %d: %w", i+1, state.Sessions, err)
		}
	}
	var previous timerRecord
	for i := range state.Timers {
		var t timerRecord
		if err := binary.Read(from, binary.LittleEndian, &t); err != nil {
			return fmt.Errorf("timer %d of %d: %w", i+1, state.Timers, err)
		}
		if t.Order >= state.NextTimerOrder || (i > 0 && compareTimers(previous, t) >= 0) {
			return fmt.Errorf("timer %d of %d is out of order", i+1, state.Timers)
		}
		r.timers.insert(t)
		previous = t
	}
	config, err := readConfig(from)
	if err != nil {
		return fmt.Errorf("the live configuration: %w", err)
	}
	if config.Limits != r.limits {
		return errors.New("the live configuration: it does not lead to the limits in force")
	}
	r.config = config
	return r.readSilences(from)
}

func (r *replica) readSilences(from io.Reader) error {
	for {
		var record silenceRecord
		switch err := binary.Read(from, binary.LittleEndian, &record); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("the sessions' silences: %w", err)
		case record == silenceRecord{}:
			return r.readOrigins(from)
		}
		s := r.sessions.byID[record.Session]
		if s == nil {
			return fmt.Errorf("the sessions' silences: there is no session %d", record.Session)
		}
		s.silence = record.Silence
	}
}

func (r *replica) readOrigins(from io.Reader) error {
	for _, s := range r.sessions.ordered {
		var record originRecord
		err := binary.Read(from, binary.LittleEndian, &record)
		if err == nil {
			s.address, err = readText(from)
		}
		if err != nil {
			return fmt.Errorf("the address of session %d: %w", s.ID(), err)
		}
		if record.Dismissed {
			r.sessions.dismiss(s)
		}
	}
	if rest, err := readBytes(from, 1); len(rest) > 0 {
		return errors.New("there is more after the sessions' addresses")
	} else if !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	return nil
}

func (r *replica) readSession(from io.Reader) (err error) {
	var record sessionRecord
	if err := binary.Read(from, binary.LittleEndian, &record); err != nil {
		return err
	}
	s := &ClientSession{
		replica: r, tokenHash: record.TokenHash, connection: record.Connection, epoch: record.Epoch, disconnected: record.Disconnected,
		admin: record.Admin, timeouts: record.Timeouts, maxMessage: record.MaxMessage, applied: record.Applied,
		reason:    CloseReason{Cause: record.CloseCause, Code: record.CloseCode},
		inherited: record.Inherited,
	}
	for _, text := range []*string{&s.name.principal, &s.name.name, &s.reason.Text} {
		if *text, err = readText(from); err != nil {
			return err
		}
	}
	replies, err := readRun(from, wire.CauseBytes)
	if err != nil {
		return err
	}
	s.outbox = outbox.New(record.ID, replies)
	if s.reason.Cause != 0 {
		s.phase = phaseClosed
	}
	s.outbox.Release(s.publish(wire.Seen{}))
	r.sessions.add(s)
	r.outboxBytes += int64(s.outbox.Held())
	return nil
}

func readText(from io.Reader) (string, error) {
	var size uint16
	if err := binary.Read(from, binary.LittleEndian, &size); err != nil {
		return "", err
	}
	text, err := readBytes(from, int64(size))
	return string(text), err
}

func readRun(from io.Reader, minSize int) (run.Run, error) {
	var record runRecord
	if err := binary.Read(from, binary.LittleEndian, &record); err != nil {
		return run.Run{}, err
	}
	bytes, err := readBytes(from, int64(record.Bytes))
	if err != nil {
		return run.Run{}, err
	}
	items := run.Run{First: record.First, Count: record.Count, Bytes: bytes}
	return items, items.Check(minSize, math.MaxInt32)
}

// readBytes allocates as the bytes arrive, so a corrupt size cannot cause a huge allocation.
func readBytes(from io.Reader, size int64) ([]byte, error) {
	bytes, err := io.ReadAll(io.LimitReader(from, size))
	if err == nil && int64(len(bytes)) < size {
		err = io.ErrUnexpectedEOF
	}
	return bytes, err
}
