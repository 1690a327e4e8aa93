package datadir

import (
	"errors"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/log"
)

// LogNoteKey is the store's key for the LogNote.
const LogNoteKey = "log-end"

// LogNote is what the store knows the log to have reached.
type LogNote struct {
	log.End
	// Committed holds for a log that reaches End. The log's own commit index is written only along with later
	// entries, so by that alone a replay would stop short of the very entry that stopped the node.
	Committed lockstep.Position `json:"committed"`
}

func (d *Dir) logOptions() log.Options {
	return log.Options{FS: d.Layout.FS, Dir: d.Layout.Path(LogDir), SegmentBytes: d.options.SegmentBytes, Owner: d.Identity.Directory}
}

// OpenLog opens the log, which must reach as far as was last noted, and records a crash if the log was not sealed.
func (d *Dir) OpenLog() (*log.Log, error) {
	var note LogNote
	if _, err := d.Store.Get(LogNoteKey, &note); err != nil {
		return nil, err
	}
	options := d.logOptions()
	options.Reached = note.End
	l, err := log.Open(options)
	if err != nil {
		return nil, err
	}
	if fault := l.Skipped(); fault != nil {
		d.Logger.Warn("the oldest segments are dropped; Raft's snapshot covers them", "error", fault)
	}
	if !l.WasSealed() {
		if err := members.NoteCrash(d.Store); err != nil {
			return nil, errors.Join(err, l.Close())
		}
	}
	d.NoteLogEnd(l)
	return l, nil
}

// CreateLog makes and opens the log of a directory that Restore is filling.
func (d *Dir) CreateLog() (*log.Log, error) {
	if err := log.Create(d.logOptions()); err != nil {
		return nil, err
	}
	return log.Open(d.logOptions())
}

// NoteLogEnd lets the next start tell a log that was cut short from a torn write. One goroutine at a time may call it.
func (d *Dir) NoteLogEnd(l *log.Log) {
	var last LogNote
	_, _ = d.Store.Get(LogNoteKey, &last)                // OpenLog has decoded it
	committed := max(last.Committed, l.CommitPosition()) // first, so that the end is no older
	if note := (LogNote{End: l.End(), Committed: committed}); note != last {
		_ = d.Store.Put(LogNoteKey, note) // a failure is the store's, which stops the node
	}
}
