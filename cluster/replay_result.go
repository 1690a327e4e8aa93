package cluster

import (
	"fmt"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/service"
)

// ReplayResult is what a replay did and found.
type ReplayResult struct {
	// Service is the instance as the replay left it, half changed after a panic. It has had no OnTerminate.
	Service service.ClusteredService `json:"-"`
	// The entries after From, up to To, were applied. Time is cluster time after them.
	From service.LogPosition `json:"from"`
	To   service.LogPosition `json:"to"`
	Time time.Time           `json:"time,omitzero"`
	// Checked is the position up to which the output is known to match the record. It is From if none is.
	Checked service.LogPosition `json:"checked"`
	// The log ends at Last, and is known to be committed up to Committed.
	Committed service.LogPosition `json:"committed"`
	Last      service.LogPosition `json:"last"`

	// Difference is the first in the service's output, or nil.
	Difference *ReplayDifference `json:"difference,omitempty"`
	// Images are those on record from From to To, each of which this build has written again.
	Images []ReplayedImage `json:"images,omitempty"`
	// Panic is what ended the replay, or nil.
	Panic *ReplayPanic `json:"panic,omitempty"`
	// Warnings tell of damage that the replay could do without, and of members whose reports disagree.
	Warnings []string `json:"warnings,omitempty"`
}

// ReplayDifference places the first entry whose output differs: it is one of First to Last. They are equal,
// unless the record is coarser there than one entry.
type ReplayDifference struct {
	// First and Last are both included.
	First service.LogPosition `json:"first"`
	Last  service.LogPosition `json:"last"`
}

// ReplayedImage compares this build's image at a position with the record.
type ReplayedImage struct {
	// Position is the last entry that the image reflects.
	Position service.LogPosition `json:"position"`
	// Differs says that this build's image is not the recorded one.
	Differs bool `json:"differs"`
	// Error is why this build wrote none, which counts as a difference.
	Error string `json:"error,omitempty"`
	// Recorded is the file of the recorded image, if the directory holds it. Saved is that of this build's,
	// if it differs and ReplayOptions.SaveImages is set.
	Recorded string `json:"recorded,omitempty"`
	Saved    string `json:"saved,omitempty"`
}

// ReplayPanic is a panic in a hook.
type ReplayPanic struct {
	// Position is the entry that was being applied.
	Position service.LogPosition `json:"position"`
	// Session and Message, its number, are 0 if the hook was not called for one.
	Session service.SessionID `json:"session,omitempty"`
	Message uint64            `json:"message,omitempty"`
	// Call names the hook and what it was called for, if that is one which changes state.
	Call string `json:"call,omitempty"`
	// Payload is that message.
	Payload []byte `json:"payload,omitempty"`
	// Value is the panic's, as text.
	Value string `json:"value"`
}

// String is the result in a few lines, for a terminal.
func (r ReplayResult) String() string {
	var text strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&text, format+"\n", args...) }
	for _, warning := range r.Warnings {
		line("Warning: %s.", warning)
	}
	start := "the start"
	if r.From > 0 {
		start = fmt.Sprintf("the image at %d", r.From)
	}
	if r.To == r.From {
		line("Replayed no entries from %s.", start)
	} else if r.Time.IsZero() {
		line("Replayed from %s to position %d.", start, r.To)
	} else {
		line("Replayed from %s to position %d, cluster time %s.", start, r.To, r.Time.Format(time.RFC3339Nano))
	}
	if r.To == r.Committed && r.Last > r.Committed {
		line("Not applied, since not known to be committed: %s.", positions(r.Committed+1, r.Last))
	}
	if r.Checked > r.From {
		line("The output matches the record at %s.", positions(r.From+1, r.Checked))
	}
	if d := r.Difference; d != nil && d.First == d.Last {
		line("The output first DIFFERS at position %d.", d.Last)
	} else if d != nil {
		line("The output first DIFFERS at one of %s.", positions(d.First, d.Last))
	} else if r.Checked < r.To {
		line("Not checked, for want of a record: %s.", positions(r.Checked+1, r.To))
	}
	for _, image := range r.Images {
		line("The image at %d %s.", image.Position, image.verdict())
		if image.Saved != "" && image.Recorded != "" {
			line("  lockstep snapshot diff %s %s", image.Recorded, image.Saved)
		} else if image.Saved != "" {
			line("  This build's is %s.", image.Saved)
		}
	}
	if p := r.Panic; p != nil && p.Message != 0 {
		const shown = 256
		line("The service PANICKED at position %d, on message %d of session %d: %+q", p.Position, p.Message, p.Session, p.Value)
		line("  The message has %d bytes, and begins %+q", len(p.Payload), p.Payload[:min(len(p.Payload), shown)])
	} else if p != nil && p.Call != "" {
		line("The service PANICKED at position %d, in %s: %+q", p.Position, p.Call, p.Value)
	} else if p != nil {
		line("The service PANICKED at position %d: %+q", p.Position, p.Value)
	}
	return text.String()
}

func (i ReplayedImage) verdict() string {
	switch {
	case i.Error != "":
		return fmt.Sprintf("could NOT be written: %+q", i.Error)
	case i.Differs:
		return "DIFFERS"
	}
	return "matches"
}

func positions(first, last service.LogPosition) string {
	if first == last {
		return fmt.Sprintf("position %d", first)
	}
	return fmt.Sprintf("positions %d to %d", first, last)
}
