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
	// Excused is set if a fault has given this run of the node a reason to report damage.
	Excused bool `json:",omitzero"`
}

// LogWriter records each write as a line of a member's log.
func LogWriter(member service.MemberID, record history.Recorder, excused func(line string) bool) io.Writer {
	return logWriter(func(text string) {
		record(Logged{At: history.Now(), Member: member, Text: text, Excused: excused(text)})
	})
}

type logWriter func(string)

func (w logWriter) Write(line []byte) (int, error) {
	w(strings.TrimSpace(string(line)))
	return len(line), nil
}
