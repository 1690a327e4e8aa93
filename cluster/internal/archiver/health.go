package archiver

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/archive"
)

const (
	// grace is how long a failure lasts before it is a problem, and maxLag is the lag that is one.
	grace  = 3 * time.Second
	maxLag = 30 * time.Second
	// reminderInterval is how often a problem is logged again.
	reminderInterval = time.Minute
	maxMarks         = 4096
)

var (
	errEmptied = errors.New("the archive lacks what this member has seen in it, so it has been emptied or swapped, or is not mounted; " +
		"put it back, or give every member a new one")
	errForked = errors.New("the archive has other entries than this member, as when all members were put back to older copies; " +
		"give every member a new archive")
	errLacking = errors.New("only another member can go on with the archive; if none has those entries, give every member a new archive")
)

type task int

const (
	segmentsTask task = iota
	imagesTask
)

// health measures the lag, and turns failures into a status and log lines.
type health struct {
	logger *slog.Logger

	mu       sync.Mutex
	position lockstep.Position
	// marks say when the entries after position were first seen to be confirmed, oldest first.
	marks    []mark
	failures [2]failure
	problem  string
	loggedAt time.Time
}

type mark struct {
	through lockstep.Position
	at      time.Time
}

type failure struct {
	err   error
	since time.Time
}

func (h *health) note(t task, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failures[t].err == nil {
		h.failures[t].since = time.Now()
	}
	h.failures[t].err = err
}

func (h *health) reach(position lockstep.Position) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.position, h.marks = position, slices.DeleteFunc(h.marks, func(m mark) bool { return m.through <= position })
}

func (h *health) lag() time.Duration {
	if len(h.marks) == 0 {
		return 0
	}
	return time.Since(h.marks[0].at)
}

func (h *health) status() *lockstep.ArchiveStatus {
	h.mu.Lock()
	defer h.mu.Unlock()
	return &lockstep.ArchiveStatus{Position: h.position, Lag: h.lag(), Problem: h.problem}
}

// judge runs apart from the writers, so that it notices one that hangs.
func (h *health) judge(confirmed lockstep.Position, imageOverdue bool) {
	h.mu.Lock()
	switch n := len(h.marks); {
	case confirmed <= h.position || (n > 0 && confirmed <= h.marks[n-1].through):
	case n == maxMarks:
		h.marks[n-1].through = confirmed
	default:
		h.marks = append(h.marks, mark{confirmed, time.Now()})
	}
	var cause error
	for _, f := range h.failures {
		if time.Since(f.since) >= grace {
			cause = cmp.Or(cause, f.err)
		}
	}
	before, position, lag := h.problem, h.position, h.lag()
	problem := describe(cause, lag > maxLag || imageOverdue)
	logs := problem != before || (problem != "" && time.Since(h.loggedAt) >= reminderInterval)
	h.problem = problem
	if logs {
		h.loggedAt = time.Now()
	}
	h.mu.Unlock()

	if logs && problem == "" {
		h.logger.Info("the archive is in order again", "archived_position", position)
	} else if logs {
		h.logger.Warn("this member "+problem+"; once its disk is full, it takes no messages", "archived_position", position, "lag", lag,
			"image_overdue", imageOverdue, "error", cause)
	}
}

// describe has no details, since any client may read a status.
func describe(cause error, behind bool) string {
	const effect = ", so it trims nothing"
	switch {
	case errors.Is(cause, archive.ErrForeign):
		return "has another cluster's archive" + effect
	case errors.Is(cause, errEmptied):
		return "has an archive that was emptied or swapped" + effect
	case errors.Is(cause, errForked):
		return "has an archive whose entries are not its own" + effect
	case errors.Is(cause, errLacking):
		return "has an archive that ends before its own log begins" + effect
	case errors.Is(cause, archive.ErrDamaged):
		return "has a damaged archive" + effect
	case cause != nil:
		return "cannot write to its archive" + effect
	case behind:
		return "has an archive that is far behind, so it keeps more and more of its log"
	}
	return ""
}
