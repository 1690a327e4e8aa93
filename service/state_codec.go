package service

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// The agent's section of an image is a stateRecord, each session in id order, and each timerRecord in
// firing order, all packed little-endian. A change to any of them is a new image format version.

type stateRecord struct {
	Fence          fence
	Time           int64
	Suspended      bool
	Limits         batch.Limits
	Random         [20]byte
	LastSession    SessionID
	NextTimerOrder uint64
	Sessions       uint64
	Timers         uint64
}

// sessionRecord is followed by the text of the close, and the unacked replies as a run.
type sessionRecord struct {
	ID         SessionID
	TokenHash  batch.TokenHash
	Connection uint64
	Applied    uint64
	CloseCause CloseCause
	CloseCode  uint32
	CloseText  uint16
	FirstReply uint64
	Replies    uint32
	ReplyBytes uint32
}

func (r *replica) writeState(w io.Writer) error {
	random, err := r.random.MarshalBinary()
	if err != nil {
		return err
	}
	err = binary.Write(w, binary.LittleEndian, stateRecord{
		Fence: r.fence, Time: r.time, Suspended: r.suspended, Limits: r.limits, Random: [20]byte(random),
		LastSession: r.lastSession, NextTimerOrder: r.timers.nextOrder,
		Sessions: uint64(len(r.sessions.ordered)), Timers: uint64(len(r.timers.heap)),
	})
	if err != nil {
		return err
	}
	for _, s := range r.sessions.ordered {
		if err := s.write(w); err != nil {
			return err
		}
	}
	return binary.Write(w, binary.LittleEndian, r.timers.due(nil, math.MaxInt64))
}

func (s *ClientSession) write(w io.Writer) error {
	replies := s.outbox.Unacked()
	recordErr := binary.Write(w, binary.LittleEndian, sessionRecord{
		ID: s.ID(), TokenHash: s.tokenHash, Connection: s.connection, Applied: s.applied,
		CloseCause: s.reason.Cause, CloseCode: s.reason.Code, CloseText: uint16(len(s.reason.Text)),
		FirstReply: replies.First, Replies: replies.Count, ReplyBytes: uint32(len(replies.Bytes)),
	})
	_, textErr := io.WriteString(w, s.reason.Text)
	_, repliesErr := w.Write(replies.Bytes)
	return errors.Join(recordErr, textErr, repliesErr)
}

func (r *replica) readState(from io.Reader) error {
	var state stateRecord
	if err := binary.Read(from, binary.LittleEndian, &state); err != nil {
		return fmt.Errorf("the agent's state: %w", err)
	}
	r.fence, r.time, r.suspended, r.limits = state.Fence, state.Time, state.Suspended, state.Limits
	r.lastSession, r.timers.nextOrder = state.LastSession, state.NextTimerOrder
	if err := r.random.UnmarshalBinary(state.Random[:]); err != nil {
		return err
	}
	for i := range state.Sessions {
		if err := r.readSession(from); err != nil {
			return fmt.Errorf("session %d of %d: %w", i+1, state.Sessions, err)
		}
	}
	for i := range state.Timers {
		var t timerRecord
		if err := binary.Read(from, binary.LittleEndian, &t); err != nil {
			return fmt.Errorf("timer %d of %d: %w", i+1, state.Timers, err)
		}
		r.timers.insert(t)
	}
	return nil
}

func (r *replica) readSession(from io.Reader) error {
	var record sessionRecord
	if err := binary.Read(from, binary.LittleEndian, &record); err != nil {
		return err
	}
	size := int64(record.CloseText) + int64(record.ReplyBytes)
	rest, err := io.ReadAll(io.LimitReader(from, size))
	if err != nil {
		return err
	}
	if int64(len(rest)) < size {
		return io.ErrUnexpectedEOF
	}
	replies := run.Run{First: record.FirstReply, Count: record.Replies, Bytes: rest[record.CloseText:]}
	if err := replies.Check(wire.CauseBytes, math.MaxInt32); err != nil {
		return err
	}
	s := &ClientSession{
		replica: r, outbox: outbox.New(record.ID, replies),
		tokenHash: record.TokenHash, connection: record.Connection, applied: record.Applied,
		reason: CloseReason{Cause: record.CloseCause, Code: record.CloseCode, Text: string(rest[:record.CloseText])},
	}
	if s.reason.Cause != 0 {
		s.phase = closed
	}
	s.publish()
	r.sessions.add(s)
	return nil
}
