package workload

import (
	"io"
	"strings"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/service"
)

// Logged is a line of a node's log.
type Logged struct {
	At     int64
	Member service.MemberID
	Text   string
	// Excused is set if this run of the node has been given an I/O error or a harmed disk.
	Excused bool `json:",omitzero"`
}

// LogWriter records each write as a line of a member's log.
func LogWriter(member service.MemberID, record history.Recorder, excused func() bool) io.Writer {
	return logWriter(func(text string) { record(Logged{At: history.Now(), Member: member, Text: text, Excused: excused()}) })
}

type logWriter func(string)

func (w logWriter) Write(line []byte) (int, error) {
	w(strings.TrimSpace(string(line)))
	return len(line), nil
}
