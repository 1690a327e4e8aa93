// Package events copies a node's log lines, from Info up, to those who keep the latest: its status page and its mark file.
package events

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
)

const (
	kept = 100
	// maxText has room for a panic's stack.
	maxText = 4 << 10
)

// Event is one line. Its text may hold anything that a user or a stranger has said.
type Event struct {
	Time  time.Time
	Level slog.Level
	// Details are the attributes, as key=value.
	Message, Details string
}

func (e Event) String() string { return strings.TrimSpace(e.Message + " " + e.Details) }

// Recent keeps the latest events. The zero value is ready, and any goroutine may use it.
type Recent struct {
	mu     sync.Mutex
	events []Event
}

// Add forgets the oldest if it must.
func (r *Recent) Add(e Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = slices.Insert(r.events[:min(len(r.events), kept-1)], 0, e)
}

// List is newest first.
func (r *Recent) List() []Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events)
}

// Tee returns a logger that also gives its lines to keep, whatever the level of the original.
func Tee(logger *slog.Logger, keep func(Event)) *slog.Logger {
	return slog.New(slog.NewMultiHandler(handler{keep: keep}, logger.Handler()))
}

type handler struct {
	keep          func(Event)
	group, preset string
}

func (handler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h handler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		h.preset += h.format(attr)
	}
	return h
}

func (h handler) Handle(_ context.Context, record slog.Record) error {
	details := h.preset
	for attr := range record.Attrs {
		details += h.format(attr)
	}
	h.keep(Event{Time: record.Time, Level: record.Level, Message: Clip(record.Message, maxText), Details: Clip(strings.TrimSpace(details), maxText)})
	return nil
}

// format quotes as slog's text handler does, so that a value cannot pass for several.
func (h handler) format(attr slog.Attr) string {
	value := attr.Value.Resolve().String()
	if value == "" || strings.ContainsFunc(value, func(r rune) bool { return r == ' ' || r == '"' || r == '=' || !unicode.IsPrint(r) }) {
		value = strconv.Quote(value)
	}
	return " " + h.group + attr.Key + "=" + value
}

// Clip returns valid UTF-8 that is cut after about maxBytes, and holds on to none of a longer text's memory.
func Clip(text string, maxBytes int) string {
	if len(text) > maxBytes {
		return strings.ToValidUTF8(text[:maxBytes], "") + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// Visible writes out, as Go's escapes, what a terminal or a browser would act on instead of showing. Tabs and
// line ends stay.
func Visible(text string) string {
	var visible strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) || r == '\n' || r == '\t' {
			visible.WriteRune(r)
		} else {
			visible.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return visible.String()
}
