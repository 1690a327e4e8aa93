package service

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
)

// configRecord is followed by each value in the order of the names, then by a decisionRecord and a value for each
// change in the history, and then by a decisionRecord for each refusal.
type configRecord struct {
	Version, Trimmed, Decided, Forgotten uint64
	Base                                 lockstep.Limits
	Values, History, Refusals            uint32
}

// valueRecord is followed by four texts: the name, the value, the principal, and the dependencies between spaces.
type valueRecord struct {
	Version  uint64
	Position LogPosition
	Time     int64
}

type decisionRecord struct {
	ID      [16]byte
	Serial  uint64
	Verdict liveconfig.Verdict
	Deleted bool
}

func recordOfConfig(c liveconfig.Saved) configRecord {
	return configRecord{
		Version: c.Version, Trimmed: c.Trimmed, Decided: c.Decided, Forgotten: c.Forgotten, Base: c.Base,
		Values: uint32(len(c.Values)), History: uint32(len(c.History)), Refusals: uint32(len(c.Refusals)),
	}
}

func recordOfValue(v *lockstep.Value) valueRecord {
	return valueRecord{Version: v.Version, Position: v.Position, Time: v.Time.UnixNano()}
}

func recordOfDecision(d *liveconfig.Decision) decisionRecord {
	return decisionRecord{ID: d.ID, Serial: d.Serial, Verdict: d.Verdict, Deleted: d.Change.Deleted}
}

func writeConfig(w io.Writer, saved liveconfig.Saved) error {
	err := binary.Write(w, binary.LittleEndian, recordOfConfig(saved))
	for _, v := range saved.Values {
		err = cmp.Or(err, writeValue(w, v))
	}
	for _, d := range saved.History {
		err = cmp.Or(err, binary.Write(w, binary.LittleEndian, recordOfDecision(d)), writeValue(w, &d.Change.Value))
	}
	for _, d := range saved.Refusals {
		err = cmp.Or(err, binary.Write(w, binary.LittleEndian, recordOfDecision(d)))
	}
	return err
}

func writeValue(w io.Writer, v *lockstep.Value) error {
	return cmp.Or(binary.Write(w, binary.LittleEndian, recordOfValue(v)),
		writeText(w, v.Name), writeText(w, v.Text), writeText(w, v.By), writeText(w, strings.Join(v.DependsOn, " ")))
}

func readConfig(from io.Reader) (_ *liveconfig.State, err error) {
	var record configRecord
	if err := binary.Read(from, binary.LittleEndian, &record); err != nil {
		return nil, err
	}
	if record.Values > liveconfig.MaxValues || record.History > liveconfig.MaxHistory || record.Refusals > liveconfig.MaxRefusals {
		return nil, errors.New("it has more values or outcomes than there can be")
	}
	saved := liveconfig.Saved{Version: record.Version, Trimmed: record.Trimmed, Decided: record.Decided, Forgotten: record.Forgotten, Base: record.Base}
	for range record.Values {
		v := new(lockstep.Value)
		if err := readValue(from, v); err != nil {
			return nil, err
		}
		saved.Values = append(saved.Values, v)
	}
	if saved.History, err = readDecisions(from, record.History, true); err != nil {
		return nil, err
	}
	if saved.Refusals, err = readDecisions(from, record.Refusals, false); err != nil {
		return nil, err
	}
	return liveconfig.Restore(saved)
}

func readDecisions(from io.Reader, count uint32, applied bool) (decisions []*liveconfig.Decision, err error) {
	for range count {
		var record decisionRecord
		if err := binary.Read(from, binary.LittleEndian, &record); err != nil {
			return nil, err
		}
		d := &liveconfig.Decision{ID: record.ID, Serial: record.Serial}
		d.Verdict, d.Change.Deleted = record.Verdict, record.Deleted
		switch {
		case applied && d.Verdict == liveconfig.Applied:
			err = readValue(from, &d.Change.Value)
		case !applied && liveconfig.Conflict <= d.Verdict && d.Verdict <= liveconfig.Refused:
			d.Reason = "the leader has since loaded an image, which does not keep the reason"
		default:
			err = fmt.Errorf("request %d has the verdict %d", d.Serial, d.Verdict)
		}
		if err != nil {
			return nil, err
		}
		decisions = append(decisions, d)
	}
	return decisions, nil
}

func readValue(from io.Reader, v *lockstep.Value) error {
	var record valueRecord
	var dependencies string
	err := binary.Read(from, binary.LittleEndian, &record)
	for _, text := range []*string{&v.Name, &v.Text, &v.By, &dependencies} {
		if err == nil {
			*text, err = readText(from)
		}
	}
	v.Version, v.Position, v.Time = record.Version, record.Position, fromNanos(record.Time)
	if dependencies != "" {
		v.DependsOn = strings.Split(dependencies, " ")
	}
	return err
}

func describeConfig(saved liveconfig.Saved, visit func(kind, key string, record any)) {
	type described struct {
		valueRecord
		Name, Text, By, DependsOn string
	}
	describe := func(v *lockstep.Value) described {
		return described{recordOfValue(v), v.Name, v.Text, v.By, strings.Join(v.DependsOn, " ")}
	}
	visit(control.PartConfig, "", recordOfConfig(saved))
	for _, v := range saved.Values {
		visit(control.PartValue, v.Name, describe(v))
	}
	for _, d := range saved.History {
		visit(control.PartChange, fmt.Sprint(d.Change.Version), struct {
			decisionRecord
			described
		}{recordOfDecision(d), describe(&d.Change.Value)})
	}
	for _, d := range saved.Refusals {
		visit(control.PartRefusal, fmt.Sprint(d.Serial), recordOfDecision(d))
	}
}
