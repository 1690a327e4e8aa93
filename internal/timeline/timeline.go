package timeline

import (
	"slices"
	"strings"
	"sync"
)

const (
	// KeptOfEachKind is how many events of one kind a timeline keeps: the latest.
	KeptOfEachKind = 50
	maxTextBytes   = 1 << 10
	// MaxBytes is more than a full timeline's texts take.
	MaxBytes = 4 << 20
)

// Version counts the changes of one Timeline.
type Version uint64

// Timeline is one member's copy. The zero value is ready, and any goroutine may use it.
type Timeline struct {
	mu sync.Mutex
	// kinds has each kind's events in the order of byTime.
	kinds   map[Kind][]entry
	version Version
	// changed is nil unless someone may be waiting.
	changed chan struct{}
}

type entry struct {
	Event
	version Version
}

// Add merges events in. It leaves out those of a kind that this build does not know.
func (t *Timeline) Add(events ...Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range events {
		if _, known := kinds[e.Kind]; known {
			t.add(e)
		}
	}
}

func (t *Timeline) add(e Event) {
	e.Time, e.Text, e.Details = e.Time.UTC(), clip(e.Text), clip(e.Details)
	kept := t.kinds[e.Kind]
	if i := slices.IndexFunc(kept, func(old entry) bool { return old.Key == e.Key }); i >= 0 {
		if !e.improves(kept[i].Event) {
			return
		}
		kept = slices.Delete(kept, i, i+1)
	}
	if len(kept) == KeptOfEachKind {
		if byTime(e, kept[0].Event) < 0 {
			return
		}
		kept = slices.Delete(kept, 0, 1)
	}
	if t.kinds == nil {
		t.kinds = map[Kind][]entry{}
	}
	t.version++
	i, _ := slices.BinarySearchFunc(kept, e, func(old entry, e Event) int { return byTime(old.Event, e) })
	t.kinds[e.Kind] = slices.Insert(kept, i, entry{e, t.version})
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

// clip changes nothing the second time, so a text stays the same from member to member.
func clip(text string) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) > maxTextBytes {
		return strings.ToValidUTF8(text[:maxTextBytes-len("…")], "") + "…"
	}
	return text
}

// Since returns the events that have been added or improved after a version, oldest first, and the present version.
func (t *Timeline) Since(after Version) (events []Event, now Version) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, kept := range t.kinds {
		for _, e := range kept {
			if e.version > after {
				events = append(events, e.Event)
			}
		}
	}
	slices.SortFunc(events, byTime)
	return events, t.version
}

// Changed is closed once the timeline is past a version.
func (t *Timeline) Changed(after Version) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.version > after {
		past := make(chan struct{})
		close(past)
		return past
	}
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	return t.changed
}
