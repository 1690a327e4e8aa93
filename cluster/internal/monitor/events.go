package monitor

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/lockstep-rsm/lockstep/cluster/internal/monitor/statuspage"
	"github.com/lockstep-rsm/lockstep/internal/mark"
)

const (
	keptEvents = 100
	// maxEventText has room for a panic's stack.
	maxEventText = 4 << 10
)

// recentEvents keeps the latest events. The zero value is ready, and any goroutine may use it.
type recentEvents struct {
	mu     sync.Mutex
	events []statuspage.Event
}

// add forgets the oldest if it must.
func (r *recentEvents) add(e statuspage.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = slices.Insert(r.events[:min(len(r.events), keptEvents-1)], 0, e)
}

// list is newest first.
func (r *recentEvents) list() []statuspage.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events)
}

// tee returns a logger that also gives its lines, from Info up, to keep, whatever the level of the original.
func tee(logger *slog.Logger, keep func(statuspage.Event)) *slog.Logger {
	return slog.New(slog.NewMultiHandler(eventHandler{keep: keep}, logger.Handler()))
}

type eventHandler struct {
	keep          func(statuspage.Event)
	group, preset string
}

func (eventHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h eventHandler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}

func (h eventHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		h.preset += h.format(attr)
	}
	return h
}

func (h eventHandler) Handle(_ context.Context, record slog.Record) error {
	details := h.preset
	for attr := range record.Attrs {
		details += h.format(attr)
	}
	h.keep(statuspage.Event{Time: record.Time, Level: record.Level, Message: mark.Clip(record.Message, maxEventText), Details: mark.Clip(strings.TrimSpace(details), maxEventText)})
	return nil
}

// format quotes as slog's text handler does, so that a value cannot pass for several.
func (h eventHandler) format(attr slog.Attr) string {
	value := attr.Value.Resolve().String()
	if value == "" || strings.ContainsFunc(value, func(r rune) bool { return r == ' ' || r == '"' || r == '=' || !unicode.IsPrint(r) }) {
		value = strconv.Quote(value)
	}
	return " " + h.group + attr.Key + "=" + value
}
