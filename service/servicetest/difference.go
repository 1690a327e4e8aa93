package servicetest

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/fxamacker/cbor/v2"
)

// The bytes that overwrite a borrowed message. None can occur in UTF-8 text, or start a CBOR item.
const (
	originalFiller  = 0xFC
	twinFiller      = 0xFD
	bystanderFiller = 0xFE
)

const (
	causeNondeterminism = "Look for a range over a map, a clock, randomness, a goroutine or a package variable."
	causeSnapshot       = "Most likely the snapshot lacks part of the state. " +
		"If not, look for a range over a map, a clock, randomness, a goroutine or a package variable."
	causeBorrowed = "These are the bytes that overwrite a borrowed message: the service has kept one without copying it."
	causeLogging  = "Only the original has logged: see also whether the logger's Enabled, or a logged value's method, has an effect."
	causeRandom   = "The services have written the same. Look at what they draw from Cluster.Rand."
)

// output is one thing that a service has done. Order counts only within a lane: nobody can tell which of two
// streams was published to first, or which of two timers was cancelled first.
type output struct{ lane, what, payload string }

// difference is the first point at which two instances differ.
type difference struct {
	where     string
	want, got string
	// cause is set if the bytes themselves show what went wrong.
	cause string
}

func (d *difference) explain(what, wantName, gotName, cause string) error {
	if d.cause != "" {
		cause = d.cause
	}
	width := max(len(wantName), len(gotName)) + 1
	return &differenceError{fmt.Sprintf("%s, %s\n  %-*s %s\n  %-*s %s\n%s", what, d.where, width, wantName+":", d.want, width, gotName+":", d.got, cause)}
}

type differenceError struct{ text string }

func (e *differenceError) Error() string { return e.text }

// compareOutputs returns nil if they are equal.
func compareOutputs(want, got []output) *difference {
	i := 0
	for i < len(want) && i < len(got) && want[i] == got[i] {
		i++
	}
	if i == len(want) && i == len(got) {
		return nil
	}
	a, b := outputAt(want, i), outputAt(got, i)
	d, at := &difference{where: fmt.Sprintf("at output %d", i+1)}, 0
	if a.what == b.what {
		at, d.cause = firstDifference(a.payload, b.payload)
		d.where += fmt.Sprintf(", byte %d", at)
	}
	d.want, d.got = a.show(at), b.show(at)
	return d
}

func outputAt(outputs []output, i int) output {
	if i >= len(outputs) {
		return output{what: "did no more"}
	}
	return outputs[i]
}

func (o output) show(at int) string {
	if o.payload == "" {
		return o.what
	}
	return o.what + ": " + excerpt(o.payload, at)
}

// compareImages finds the first difference between two images that are not equal.
func compareImages(want, got savedImage) (*difference, error) {
	wantAgent, a, wantErr := want.sections()
	gotAgent, b, gotErr := got.sections()
	if err := errors.Join(wantErr, gotErr); err != nil {
		return nil, err
	}
	if bytes.Equal(a, b) {
		at, _ := firstDifference(string(wantAgent), string(gotAgent))
		return &difference{"in what Lockstep saves for the service", excerpt(string(wantAgent), at), excerpt(string(gotAgent), at), causeRandom}, nil
	}
	at, cause := firstDifference(string(a), string(b))
	if textA, textB := notation(a), notation(b); textA != "" && textB != "" && textA != textB {
		at, _ = firstDifference(textA, textB)
		return &difference{"in what OnTakeSnapshot wrote", cut(textA, at, plain), cut(textB, at, plain), cause}, nil
	}
	return &difference{fmt.Sprintf("at byte %d of what OnTakeSnapshot wrote", at), excerpt(string(a), at), excerpt(string(b), at), cause}, nil
}

func firstDifference(a, b string) (at int, cause string) {
	for ; at < len(a) && at < len(b); at++ {
		if a[at] != b[at] {
			if a[at] == originalFiller && (b[at] == twinFiller || b[at] == bystanderFiller) {
				cause = causeBorrowed
			}
			break
		}
	}
	return at, cause
}

// notation returns a snapshot as ASCII text if it says that it is CBOR, as those of package canonical do, or else "".
func notation(snapshot []byte) string {
	content, tagged := bytes.CutPrefix(snapshot, []byte{0xD9, 0xD9, 0xF7})
	mode, err := cbor.DiagOptions{MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32}.DiagMode()
	if !tagged || err != nil {
		return ""
	}
	text, err := mode.Diagnose(content)
	if err != nil {
		return ""
	}
	return text
}

// excerpt quotes the bytes around an offset.
func excerpt(text string, at int) string { return cut(text, at, strconv.Quote) }

func plain(text string) string { return text }

func cut(text string, at int, quote func(string) string) string {
	const before, after = 40, 40
	from := max(at-before, 0)
	to := min(from+before+after, len(text))
	quoted := quote(text[from:to])
	if from > 0 {
		quoted = "..." + quoted
	}
	if to < len(text) {
		quoted += fmt.Sprintf("... (%d bytes)", len(text))
	}
	return quoted
}
