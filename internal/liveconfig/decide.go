package liveconfig

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
)

// The bounds on a State. They are part of the replicated behaviour.
const (
	MaxValues = 10_000
	// MaxBytes bounds the names, texts, dependencies and principals of the values together, and again of the history.
	MaxBytes    = 1 << 20
	MaxHistory  = 1000
	MaxRefusals = 1000
	// maxReasonBytes bounds what is kept of a service's error.
	maxReasonBytes = 1024
	// restoreGap is more requests than a cluster decides in its life.
	restoreGap = 1_000_000_000
	// restoreSpread keeps the counts exact in a JSON reader's float64 through 500 restores on end.
	restoreSpread = 1 << 44
)

// Verdict is what became of a request. Only Applied has changed anything.
type Verdict uint8

// The verdicts. Their numbers are in the image.
const (
	Applied Verdict = iota + 1
	// Conflict means that the value is not at the version that the request named, or has changed since the request began.
	Conflict
	// NotFound is for a delete.
	NotFound
	// Refused means that the change breaks a rule of Lockstep's or of the service's.
	Refused
	// Forgotten means that the request is older than the outcomes that are kept. It is not applied now, but may have been.
	Forgotten
)

// Outcome answers a request, and every repeat of it alike.
type Outcome struct {
	Verdict Verdict `json:"verdict"`
	// Change is set if it was applied.
	Change lockstep.Change `json:"change,omitzero"`
	// Reason is not replicated: an error whose text differs between replicas, or between builds, splits nothing.
	Reason string `json:"reason,omitempty"`
}

// Decision is the outcome of the request that was decided as number Serial.
type Decision struct {
	ID     [16]byte
	Serial uint64
	Outcome
}

// Stamp is the entry in which a request is decided.
type Stamp struct {
	Position lockstep.Position
	Time     time.Time
}

// Decide returns the state after a request, which must have passed its Check. That is s itself if the request
// has been decided before. Once the rules here allow the change, approve is asked, with the limits that would follow.
func (s *State) Decide(c *batch.ConfigChange, at Stamp, approve func(lockstep.Change, lockstep.Limits) error) (*State, Outcome) {
	for _, kept := range [][]*Decision{s.history, s.refusals} {
		if i := slices.IndexFunc(kept, func(d *Decision) bool { return d.ID == c.ID }); i >= 0 {
			return s, kept[i].Outcome
		}
	}
	if c.Since < s.Forgotten || c.Since > s.Decided {
		return s, Outcome{Verdict: Forgotten, Reason: "the request is older than the outcomes that the cluster keeps"}
	}
	if verdict, reason := s.compare(c); verdict != Applied {
		return s.refuse(c, verdict, reason)
	}
	change := lockstep.Change{Deleted: c.Delete, Value: lockstep.Value{
		Name: c.Name, Text: c.Text, DependsOn: slices.Clone(c.DependsOn),
		Version: s.Version + 1, Position: at.Position, Time: at.Time, By: c.Principal,
	}}
	next, err := s.with(change)
	if err == nil {
		err = approve(change, next.Limits)
	}
	if err != nil {
		reason := err.Error()
		return s.refuse(c, Refused, strings.Clone(strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "")))
	}
	outcome := Outcome{Verdict: Applied, Change: change}
	next.history = next.remember(next.history, c, outcome, MaxHistory)
	return next, outcome
}

// Restored returns the state with which a restored cluster goes on. A request that began in the lost part of the
// history must not pass for one that begins now, nor a version from there for a new one. So both counts jump past
// any that the lost part can have reached. A random amount is added, to keep apart two restores of the same backup.
func (s *State) Restored(draw uint64) *State {
	next, leap := new(*s), restoreGap+draw%restoreSpread
	next.Version += leap
	next.Decided += leap
	next.Forgotten = next.Decided
	return next
}

func (s *State) compare(c *batch.ConfigChange) (Verdict, string) {
	old := s.Get(c.Name)
	switch {
	case c.Compare && old == nil && c.IfVersion != 0:
		return Conflict, fmt.Sprintf("%s does not exist, so it is not at version %d", c.Name, c.IfVersion)
	case c.Compare && old != nil && c.IfVersion == 0:
		return Conflict, fmt.Sprintf("%s exists, at version %d", c.Name, old.Version)
	case c.Compare && old != nil && c.IfVersion != old.Version:
		return Conflict, fmt.Sprintf("%s is at version %d, not %d", c.Name, old.Version, c.IfVersion)
	}
	// Every change after Since is in the history, or the request would have been too old.
	for _, d := range slices.Backward(s.history) {
		if d.Serial <= c.Since {
			break
		}
		if d.Change.Name == c.Name {
			return Conflict, fmt.Sprintf("%s was changed, as version %d, after this request began", c.Name, d.Change.Version)
		}
	}
	if c.Delete && old == nil {
		return NotFound, c.Name + " does not exist"
	}
	return Applied, ""
}

// refuse remembers the request, so that a copy of it which is still on its way cannot succeed later.
func (s *State) refuse(c *batch.ConfigChange, verdict Verdict, reason string) (*State, Outcome) {
	next, outcome := new(*s), Outcome{Verdict: verdict, Reason: reason}
	next.refusals = next.remember(next.refusals, c, outcome, MaxRefusals)
	return next, outcome
}

// remember is for a state that has not yet been shared. It returns a new list.
func (s *State) remember(kept []*Decision, c *batch.ConfigChange, outcome Outcome, most int) []*Decision {
	s.Decided++
	kept = append(slices.Clip(kept), &Decision{ID: c.ID, Serial: s.Decided, Outcome: outcome})
	bytes := 0
	for _, d := range kept {
		bytes += sizeOf(&d.Change.Value)
	}
	for ; len(kept) > most || bytes > MaxBytes; kept = kept[1:] {
		s.Forgotten, bytes = max(s.Forgotten, kept[0].Serial), bytes-sizeOf(&kept[0].Change.Value)
		s.trimmed = max(s.trimmed, kept[0].Change.Version)
	}
	return kept
}

// with returns a copy that has a change in its values and limits, or the rule that the change breaks.
func (s *State) with(change lockstep.Change) (next *State, err error) {
	if err := cmp.Or(checkReserved(change), s.checkDependencies(change)); err != nil {
		return nil, err
	}
	next = new(*s)
	next.Version = change.Version
	i, found := s.find(change.Name)
	rest := s.values[i:]
	if found {
		next.bytes, rest = next.bytes-sizeOf(rest[0]), rest[1:]
	}
	var added []*lockstep.Value
	if !change.Deleted {
		added, next.bytes = []*lockstep.Value{&change.Value}, next.bytes+sizeOf(&change.Value)
	}
	next.values = slices.Concat(s.values[:i], added, rest)
	switch {
	case len(next.values) > MaxValues:
		return nil, fmt.Errorf("the cluster has %d values, which is the limit", MaxValues)
	case next.bytes > MaxBytes:
		return nil, fmt.Errorf("the values would have %d bytes together, and the limit is %d", next.bytes, MaxBytes)
	case IsLimit(change.Name):
		next.Limits, err = next.overlay(s.Base)
	}
	return next, err
}

func (s *State) checkDependencies(change lockstep.Change) error {
	if change.Deleted {
		if i := slices.IndexFunc(s.values, func(v *lockstep.Value) bool { return slices.Contains(v.DependsOn, change.Name) }); i >= 0 {
			return fmt.Errorf("%s depends on %s; delete that first", s.values[i].Name, change.Name)
		}
		return nil
	}
	for _, name := range change.DependsOn {
		switch v := s.Get(name); {
		case name == change.Name:
			return fmt.Errorf("%s cannot depend on itself", name)
		case v == nil:
			return fmt.Errorf("the dependency %s does not exist; set that first", name)
		case slices.Contains(s.Closure([]*lockstep.Value{v}), s.Get(change.Name)):
			return fmt.Errorf("%s already depends on %s, so this would make a cycle", name, change.Name)
		}
	}
	return nil
}
