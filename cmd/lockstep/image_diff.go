package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/internal/run"
)

const (
	// contextBytes is shown on each side of the first byte that differs.
	contextBytes = 24
	compareBytes = 64 << 10
	absent       = "(absent)"
)

func imageDiffCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "diff FILE FILE",
		Short: "Say where two images differ",
		Long: "Names each field, session, timer and stream that differs in the header and the agent's state, and the\n" +
			"first offset that differs in what the service wrote. Nothing is changed.\n" + exitHelp,
		Example: "  lockstep snapshot diff demo/node-{1,2}/images/00000000000000001200.image",
		Args:    cobra.ExactArgs(2),
	}
	limit := command.Flags().Uint("limit", 50, "the most differences to list for the agent's state, or 0 for all")
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		a, errA := readImage(args[0])
		b, errB := readImage(args[1])
		if err := errors.Join(errA, errB); err != nil {
			return err
		}
		d, err := diffImages(a, b, int(*limit))
		if err != nil {
			return err
		}
		if err := show(command.OutOrStdout(), *asJSON, d); err != nil || d.Same {
			return err
		}
		return finding{errors.New("the images differ")}
	}
	return command
}

type imageDiff struct {
	Same        bool         `json:"same"`
	Differences []difference `json:"differences,omitempty"`
	// More counts the differences in the agent's state that are not listed.
	More int `json:"more,omitempty"`
}

type difference struct {
	// Section is header, agent or service.
	Section string `json:"section"`
	Part    string `json:"part,omitempty"`
	Field   string `json:"field,omitempty"`
	// Offset is that of the first byte which differs. A and B are then the bytes around it.
	Offset *int64 `json:"offset,omitempty"`
	A      string `json:"a"`
	B      string `json:"b"`
}

func diffImages(a, b *imageFile, limit int) (imageDiff, error) {
	d := imageDiff{Same: a.SHA256 == b.SHA256}
	if d.Same {
		return d, nil
	}
	d.Differences = diffFields(difference{Section: "header"}, a.Parts[0], b.Parts[0])
	agent := diffParts(a.Parts[1:], b.Parts[1:])
	if len(agent) == 0 {
		// Whatever the agent does not describe still shows. Its bytes do not, since they hold the tokens' hashes.
		found, err := diffSection(a, b, image.Agent)
		if err != nil {
			return d, err
		} else if found.Offset != nil {
			agent = append(agent, difference{Section: "agent", Offset: found.Offset, A: hidden, B: hidden})
		}
	}
	if limit > 0 && len(agent) > limit {
		agent, d.More = agent[:limit], len(agent)-limit
	}
	d.Differences = append(d.Differences, agent...)
	found, err := diffSection(a, b, image.Service)
	found.Section = "service"
	if found.Offset != nil {
		d.Differences = append(d.Differences, found)
	}
	return d, err
}

func diffParts(a, b []part) (found []difference) {
	unmatched := map[string]part{}
	for _, p := range b {
		unmatched[p.name()] = p
	}
	for _, p := range a {
		at := difference{Section: "agent", Part: p.name(), A: "present", B: absent}
		if other, ok := unmatched[p.name()]; ok {
			found = append(found, diffFields(at, p, other)...)
			delete(unmatched, p.name())
		} else {
			found = append(found, at)
		}
	}
	for _, p := range b {
		if _, ok := unmatched[p.name()]; ok {
			found = append(found, difference{Section: "agent", Part: p.name(), A: absent, B: "present"})
		}
	}
	return found
}

func diffFields(at difference, a, b part) (found []difference) {
	for i, mine := range a.Fields {
		theirs, d := b.Fields[i], at
		d.Field, d.A, d.B = mine.Name, mine.Text, theirs.Text
		if items, ok := mine.value.(run.Run); ok {
			found = append(found, diffRuns(d, items, theirs.value.(run.Run))...)
		} else if !reflect.DeepEqual(mine.value, theirs.value) {
			found = append(found, d)
		}
	}
	return found
}

// diffRuns tells whether they hold other numbers, and finds the first item which both hold and which differs.
func diffRuns(at difference, a, b run.Run) (found []difference) {
	if a.First != b.First || a.Count != b.Count {
		found = append(found, at)
	}
	for a.Count > 0 && b.Count > 0 {
		switch number := a.First; {
		case number < b.First:
			a.Next()
		case number > b.First:
			b.Next()
		default:
			if mine, theirs := a.Next(), b.Next(); !bytes.Equal(mine, theirs) {
				d := diffBytes(0, mine, theirs)
				d.Section, d.Part, d.Field = at.Section, at.Part, fmt.Sprintf("%s, number %d", at.Field, number)
				return append(found, d)
			}
		}
	}
	return found
}

// diffBytes takes unequal bytes, which start at an offset.
func diffBytes(offset int64, a, b []byte) difference {
	i := commonPrefix(a, b)
	around := func(data []byte) string {
		text := fmt.Sprintf("%+q >> %+q", data[max(i-contextBytes, 0):i], data[i:min(i+contextBytes, len(data))])
		if len(data) < i+contextBytes {
			text += " (end)"
		}
		return text
	}
	return difference{Offset: new(offset + int64(i)), A: around(a), B: around(b)}
}

func commonPrefix(a, b []byte) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// diffSection holds only a window of each in memory. The Offset is nil if they are equal.
func diffSection(a, b *imageFile, section image.Section) (difference, error) {
	var readers [2]*image.Reader
	for i, f := range []*imageFile{a, b} {
		file, err := os.Open(f.File)
		if err != nil {
			return difference{}, err
		}
		defer file.Close()
		readers[i], err = image.NewReader(file)
		for s := image.Agent; err == nil && s <= section; s++ {
			err = readers[i].Begin(s)
		}
		if err != nil {
			return difference{}, fmt.Errorf("%s: %w", f.File, err)
		}
	}
	var windows [2]bytes.Buffer
	fill := func(n int64) error {
		_, errA := windows[0].ReadFrom(io.LimitReader(readers[0], n))
		_, errB := windows[1].ReadFrom(io.LimitReader(readers[1], n))
		return errors.Join(errA, errB)
	}
	for offset := int64(0); ; {
		if err := fill(compareBytes); err != nil {
			return difference{}, err
		}
		if !bytes.Equal(windows[0].Bytes(), windows[1].Bytes()) {
			err := fill(contextBytes)
			return diffBytes(offset, windows[0].Bytes(), windows[1].Bytes()), err
		}
		if windows[0].Len() < compareBytes {
			return difference{}, nil
		}
		done := windows[0].Len() - contextBytes
		windows[0].Next(done)
		windows[1].Next(done)
		offset += int64(done)
	}
}

func (d imageDiff) String() string {
	if d.Same {
		return "The images are the same.\n"
	}
	var text strings.Builder
	for _, found := range d.Differences {
		text.WriteString(found.Section)
		for _, name := range []string{found.Part, found.Field} {
			if name != "" {
				text.WriteString(": " + name)
			}
		}
		if found.Offset != nil {
			fmt.Fprintf(&text, ": first at offset %d", *found.Offset)
		}
		fmt.Fprintf(&text, "\n  a: %s\n  b: %s\n", found.A, found.B)
	}
	if d.More > 0 {
		fmt.Fprintf(&text, "The agent's state differs in %d more places; see --limit.\n", d.More)
	}
	return text.String()
}
