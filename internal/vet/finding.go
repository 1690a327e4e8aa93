package vet

import (
	"cmp"
	"fmt"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
)

type kind int

const (
	clock kind = iota
	zone
	random
	mapOrder
	concurrency
	outside
	variable
	encoder
	messageEncoder
	messageText
	errorText
	kept
	fused
	inexact
	address
	readOnly
	logEnabled
	logValue
	badIgnore
)

var kinds = [...]struct{ name, problem, remedy string }{
	clock:          {"clock", "uses this machine's clock", "use Cluster.Time and Cluster.ScheduleTimer"},
	zone:           {"zone", "depends on this machine's time zones", "call UTC on the time, or use time.FixedZone"},
	random:         {"random", "is random in a different way on each replica", "use Cluster.Rand, or for hashing hash/fnv"},
	mapOrder:       {"map-order", "goes in a different order on each replica", "range over slices.Sorted(maps.Keys(m)), or keep an ordered map"},
	concurrency:    {"goroutine", "depends on the scheduler", "do the work in the hook, or in slices with Cluster.Offer"},
	outside:        {"io", "reaches outside the service", "bring facts in as messages, cause effects from a client, and log with Cluster.Logger"},
	variable:       {"global", "changes a package variable, which outlives the instance and is in no snapshot", "make it a field of the service"},
	encoder:        {"encoder", "writes a map in a different order each time", "use a canonical encoder, such as CBOR with CoreDetEncOptions, or encode a sorted slice"},
	messageEncoder: {"encoder", "writes a map in a different order each time", "encode with proto.MarshalOptions{Deterministic: true}"},
	messageText:    {"build", "differs between builds of one source", "use the binary encoding, pass JSON through json.Compact, or print the fields yourself"},
	errorText:      {"build", "differs between builds of one source", "log the error, and use a text of your own"},
	kept:           {"borrowed", "the message, whose bytes are only lent until the hook returns", "copy them with bytes.Clone"},
	fused:          {"float", "may be fused with a multiplication, which rounds differently on some processors", "use integers, or round the product: float64(x*y) + z"},
	inexact:        {"float", "rounds differently on some processors", "use integers or a table"},
	address:        {"address", "prints an address, which differs on each replica", "print an identifier"},
	readOnly:       {"read-only", "changes the service in a hook that may only read", "work on a copy, or make the change in a hook that may change state"},
	logEnabled:     {"logger", "differs between replicas, since only one writes a line", "let it guard nothing but logging"},
	logValue:       {"logger", "has an effect, and runs only on the replica that writes the line", "make the method read only, or call it yourself and log the result"},
	badIgnore:      {"ignore", "has no reason, and so no effect", "write " + ignoreDirective + " followed by why this is safe"},
}

// A Finding is one place at which replicas may come to differ.
type Finding struct {
	Position token.Position
	Kind     string // as in docs/vet.md
	Problem  string
	Chain    []string // from the hook on
	Remedy   string
}

// A step is a function, and the place in it that leads on.
type step struct {
	function string
	at       site
}

func newFinding(k kind, what string, at site, chain []step) Finding {
	f := Finding{
		Position: token.Position{Filename: at.File, Line: at.Line, Column: at.Column},
		Kind:     kinds[k].name,
		Problem:  what + " " + kinds[k].problem,
		Remedy:   kinds[k].remedy,
	}
	for _, s := range chain {
		name := display(s.function)
		if s.at.File != "" {
			name += fmt.Sprintf(" (%s:%d)", filepath.Base(s.at.File), s.at.Line)
		}
		f.Chain = append(f.Chain, name)
	}
	return f
}

func (f Finding) String() string { return f.Position.String() + ": " + f.message() }

func (f Finding) message() string {
	text := f.Problem + " [" + f.Kind + "]"
	if len(f.Chain) > 0 {
		text += "\n\tfrom " + strings.Join(f.Chain, "\n\t  -> ")
	}
	return text + "\n\tremedy: " + f.Remedy
}

// key is the same for findings that one edit or one ignore comment would settle.
func (f Finding) key() string {
	return fmt.Sprintf("%s:%d %s", f.Position.Filename, f.Position.Line, f.Kind)
}

// distinct sorts findings, and keeps of each the one with the shortest chain.
func distinct(findings []Finding) []Finding {
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Position.Filename, b.Position.Filename), cmp.Compare(a.Position.Line, b.Position.Line),
			cmp.Compare(a.Kind, b.Kind), cmp.Compare(len(a.Chain), len(b.Chain)))
	})
	return slices.CompactFunc(findings, func(a, b Finding) bool { return a.key() == b.key() })
}
