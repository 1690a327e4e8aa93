// Package history keeps what a torture run has seen. An event is a value of any struct type that JSON
// can carry, and is filed under the name of that type. In a file it is one line: the name, then the JSON.
package history

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// simulationStart is where the clock of testing/synctest starts, and no real one stands.
var simulationStart = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// IsSimulated reports whether the caller runs in simulated time.
func IsSimulated() bool {
	since := time.Since(simulationStart)
	return since >= 0 && since < 365*24*time.Hour
}

// Now is a monotonic clock in nanoseconds: that of a simulation, or else the machine's, which all of a run's processes share.
func Now() int64 {
	if IsSimulated() {
		return int64(time.Hour + time.Since(simulationStart))
	}
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &t); err != nil {
		panic(err)
	}
	return t.Nano()
}

// Recorder takes events, from any goroutine. The caller must not change an event afterwards.
type Recorder func(event any)

// Fault is something that was done to the cluster.
type Fault struct {
	At           int64
	Name, Detail string
}

// Violation is a broken promise, and the check that saw it.
type Violation struct{ Check, Text string }

func (v Violation) Error() string { return fmt.Sprintf("violation of %s: %s", v.Check, v.Text) }

// History holds events in memory. Those of one type and one source keep their order.
type History struct {
	mu sync.Mutex
	// An event from a file stays a json.RawMessage until Of is asked for its type.
	events map[string][]any
}

// New returns an empty history.
func New() *History { return &History{events: map[string][]any{}} }

// Record is a Recorder.
func (h *History) Record(event any) { h.add(reflect.TypeOf(event).Name(), event) }

func (h *History) add(name string, event any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events[name] = append(h.events[name], event)
}

// Of returns the events of one type.
func Of[T any](h *History) []T {
	h.mu.Lock()
	defer h.mu.Unlock()
	stored := h.events[reflect.TypeFor[T]().Name()]
	events := make([]T, len(stored))
	for i, event := range stored {
		raw, undecoded := event.(json.RawMessage)
		if !undecoded {
			events[i] = event.(T)
		} else if err := json.Unmarshal(raw, &events[i]); err != nil {
			panic(fmt.Sprintf("history: %s is no %T: %v", raw, events[i], err))
		}
		stored[i] = events[i]
	}
	return events
}

// Load adds a file's events, less a last line that the death of its writer has cut short.
func (h *History) Load(path string) error {
	data, err := os.ReadFile(path)
	for line := range bytes.Lines(data) {
		if name, event, _ := bytes.Cut(line, []byte(" ")); bytes.HasSuffix(event, []byte("\n")) {
			h.add(string(name), json.RawMessage(event))
		}
	}
	return err
}

// Save writes all events to a file.
func (h *History) Save(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	w := bufio.NewWriter(file)
	for _, name := range slices.Sorted(maps.Keys(h.events)) {
		for _, event := range h.events[name] {
			_, _ = w.Write(line(name, event)) // Flush has the error
		}
	}
	return errors.Join(w.Flush(), file.Close())
}

// ToFile returns a Recorder that has written each event by the time it returns, so that a kill loses none.
func ToFile(file *os.File) Recorder {
	return func(event any) {
		if _, err := file.Write(line(reflect.TypeOf(event).Name(), event)); err != nil {
			panic(err)
		}
	}
}

func line(name string, event any) []byte {
	data, err := json.Marshal(event)
	if err != nil {
		panic(err)
	}
	return fmt.Appendf(nil, "%s %s\n", name, data)
}
