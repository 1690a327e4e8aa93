package main

import (
	"encoding"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// dumpedEntry is what may be shown of an entry. It has no place for a token's hash, or for the random seed.
type dumpedEntry struct {
	Position  lockstep.Position `json:"position"`
	Term      lockstep.Term     `json:"term"`
	Committed bool              `json:"committed"`
	// Kind is raft, batch or report.
	Kind string `json:"kind"`

	Batch    *dumpedBatch      `json:"batch,omitempty"`
	Leader   lockstep.MemberID `json:"leader,omitempty"`
	Action   string            `json:"action,omitempty"`
	Taker    lockstep.MemberID `json:"taker,omitempty"`
	Version  uint32            `json:"app_version,omitempty"`
	Dispute  string            `json:"dispute,omitempty"`
	Change   *dumpedChange     `json:"change,omitempty"`
	Close    *dumpedClose      `json:"close,omitempty"`
	Connects []dumpedConnect   `json:"connects,omitempty"`
	Runs     []dumpedRun       `json:"runs,omitempty"`
	Ends     []dumpedEnd       `json:"ends,omitempty"`
	// Skipped names the quarantined calls other than messages, and Panicked the call in which the last run stopped.
	Skipped  []string      `json:"quarantined,omitempty"`
	Panicked string        `json:"panicked,omitempty"`
	Report   *dumpedReport `json:"report,omitempty"`
}

type dumpedBatch struct {
	Term   lockstep.Term `json:"term"`
	Number uint64        `json:"number"`
	Time   time.Time     `json:"time"`
	// Fence is passed, skipped or unknown.
	Fence      string `json:"fence"`
	Checkpoint bool   `json:"checkpoint,omitempty"`
	// Confirms is the last entry whose output the batch has on record, and Digest the digest there.
	Confirms lockstep.Position `json:"confirms,omitempty"`
	Digest   string            `json:"digest,omitempty"`
	// ConfirmsImage is the position of an image that it has on record.
	ConfirmsImage lockstep.Position `json:"confirms_image,omitempty"`
}

// dumpedChange is a request. Whether it was carried out is decided as the entry is applied.
type dumpedChange struct {
	Name      string   `json:"name"`
	Value     string   `json:"value"`
	DependsOn []string `json:"depends_on,omitempty"`
	Delete    bool     `json:"delete,omitempty"`
	IfVersion *uint64  `json:"if_version,omitempty"`
	Principal string   `json:"principal"`
	// Request is the same in each attempt at one change.
	Request hexBytes `json:"request"`
}

func (c *dumpedChange) String() string {
	text := fmt.Sprintf("set %s to %+q", c.Name, c.Value)
	if c.Delete {
		text = "delete " + c.Name
	}
	if len(c.DependsOn) > 0 {
		text += ", which depends on " + strings.Join(c.DependsOn, " ")
	}
	if c.IfVersion != nil {
		text += fmt.Sprintf(", if at version %d", *c.IfVersion)
	}
	return fmt.Sprintf("%s; principal %+q, request %x", text, c.Principal, []byte(c.Request))
}

// dumpedClose is an operator's request. Which sessions it covers is decided as the entry is applied.
type dumpedClose struct {
	lockstep.CloseRequest
	By string `json:"by"`
}

func (c *dumpedClose) String() string {
	return fmt.Sprintf("id %d, name %+q, principal %+q, discard %t; reason %+q, by %+q", c.ID, c.Name, c.Principal, c.Discard, c.Reason, c.By)
}

type dumpedConnect struct {
	// Session is 0 for an open or a takeover: the id is given as the entry is applied.
	Session   lockstep.SessionID `json:"session"`
	Principal string             `json:"principal"`
	Name      string             `json:"name"`
	Admin     bool               `json:"admin"`
	Address   string             `json:"address,omitempty"`
	Received  uint64             `json:"received"`
}

type dumpedRun struct {
	Session  lockstep.SessionID `json:"session"`
	Epoch    uint64             `json:"epoch"`
	Received uint64             `json:"received"`
	Messages []dumpedMessage    `json:"messages,omitempty"`
}

type dumpedMessage struct {
	Number      uint64   `json:"number"`
	Payload     hexBytes `json:"payload"`
	Quarantined bool     `json:"quarantined,omitempty"`
}

type dumpedEnd struct {
	Session lockstep.SessionID `json:"session"`
	Epoch   uint64             `json:"epoch"`
	Ending  string             `json:"ending"`
}

type dumpedReport struct {
	Member   lockstep.MemberID `json:"member"`
	Position lockstep.Position `json:"position"`
	// Of is output or image.
	Of     string `json:"of"`
	Digest string `json:"digest"`
	Trail  int    `json:"trail"`
}

type hexBytes []byte

var _ encoding.TextMarshaler = hexBytes(nil)

func (b hexBytes) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, b), nil }

func (e *dumpedEntry) setReport(data []byte) error {
	r, err := batch.DecodeReport(data)
	e.Kind = "report"
	e.Report = &dumpedReport{Member: r.Member, Position: r.Position, Of: "output", Digest: fmt.Sprintf("%016x", r.Digest), Trail: len(r.Trail)}
	if r.Image {
		e.Report.Of = "image"
	}
	return err
}

// setBatch borrows the payloads. Unless only is 0, it keeps just the parts that name that session.
func (e *dumpedEntry) setBatch(b *batch.Batch, fence string, only lockstep.SessionID, quarantine []lockstep.Poison) {
	wanted := func(s lockstep.SessionID) bool { return only == 0 || s == only }
	e.Kind = "batch"
	e.Batch = &dumpedBatch{Term: b.Term, Number: b.Number, Time: time.Unix(0, b.Time).UTC(), Fence: fence, Checkpoint: b.Checkpoint}
	if digest, found := b.Confirmed.Output.At(b.Confirmed.Output.Last); found {
		e.Batch.Confirms, e.Batch.Digest = b.Confirmed.Output.Last, fmt.Sprintf("%016x", digest)
	}
	e.Batch.ConfirmsImage = b.Confirmed.Image.Position
	if b.Leadership != nil {
		e.Leader = b.Leadership.Leader
	}
	if b.Action.Action != schema.ActionNone {
		e.Action, e.Taker, e.Version = strings.ToLower(b.Action.Action.String()), b.Action.Taker, b.Action.AppVersion
	}
	if c := b.Action.Change; c != nil {
		e.Change = &dumpedChange{Name: c.Name, Value: c.Text, DependsOn: c.DependsOn, Delete: c.Delete, Principal: c.Principal, Request: c.ID[:]}
		if c.Compare {
			e.Change.IfVersion = &c.IfVersion
		}
	}
	if c := b.Action.Close; c != nil {
		e.Action, e.Close = "close sessions", &dumpedClose{CloseRequest: c.CloseRequest, By: c.By}
	}
	if b.Action.Dispute.Position != 0 {
		e.Dispute = b.Action.Dispute.String()
	}
	for _, c := range b.Connects {
		if wanted(c.Session) {
			e.Connects = append(e.Connects, dumpedConnect{Session: c.Session, Principal: c.Principal, Name: c.Name, Admin: c.Admin, Address: c.Address, Received: c.Received})
		}
	}
	for _, in := range b.Runs {
		if !wanted(in.Session) {
			continue
		}
		run := dumpedRun{Session: in.Session, Epoch: in.Epoch, Received: in.Received}
		for messages := in.Messages; messages.Count > 0; {
			m := dumpedMessage{Number: messages.First}
			m.Payload = messages.Next()
			m.Quarantined = slices.ContainsFunc(quarantine, func(q lockstep.Poison) bool {
				return q.Position == e.Position && q.Session == in.Session && q.Message == m.Number
			})
			run.Messages = append(run.Messages, m)
		}
		e.Runs = append(e.Runs, run)
	}
	for _, end := range b.Ends {
		if wanted(end.Session) {
			e.Ends = append(e.Ends, dumpedEnd{Session: end.Session, Epoch: end.Epoch, Ending: strings.ToLower(end.Ending.String())})
		}
	}
}

func (e *dumpedEntry) setPanics(last lockstep.Poison, quarantine []lockstep.Poison) {
	for _, q := range quarantine {
		if q.Position == e.Position && q.Message == 0 {
			e.Skipped = append(e.Skipped, q.Call())
		}
	}
	if last.Position == e.Position && !slices.ContainsFunc(quarantine, last.Same) {
		e.Panicked = last.Call()
	}
}

func (e *dumpedEntry) text(inHex bool) string {
	var text strings.Builder
	add := func(when bool, format string, args ...any) {
		if when {
			fmt.Fprintf(&text, format, args...)
		}
	}
	add(true, "%d term %d ", e.Position, e.Term)
	if r := e.Report; r != nil {
		add(true, "report: member %d's %s at %d is %s", r.Member, r.Of, r.Position, r.Digest)
	} else if b := e.Batch; b != nil {
		add(true, "batch %d.%d %s fence %s", b.Term, b.Number, b.Time.Format(time.RFC3339Nano), b.Fence)
		add(b.Checkpoint, ", checkpoint")
		add(b.Confirms != 0, ", confirms %s at %d", b.Digest, b.Confirms)
		add(b.ConfirmsImage != 0, ", confirms the image at %d", b.ConfirmsImage)
	} else {
		add(true, "Raft's own")
	}
	add(!e.Committed, " (not known to be committed)")
	add(e.Leader != 0, "\n  member %d leads", e.Leader)
	add(e.Action != "", "\n  %s", e.Action)
	add(e.Version != 0, " application version %d", e.Version)
	add(e.Change != nil, ": %s", e.Change)
	add(e.Close != nil, ": %s", e.Close)
	add(e.Taker != 0, " by member %d", e.Taker)
	add(e.Dispute != "", ", since the replicas differ in their %s", e.Dispute)
	for _, c := range e.Connects {
		add(c.Session == 0, "\n  open:")
		add(c.Session != 0, "\n  session %d resumes, received %d:", c.Session, c.Received)
		add(true, " principal %+q, name %+q", c.Principal, c.Name)
		add(c.Admin, ", admin")
		add(c.Address != "", ", from %+q", c.Address)
	}
	for _, r := range e.Runs {
		add(true, "\n  session %d epoch %d, received %d", r.Session, r.Epoch, r.Received)
		for _, m := range r.Messages {
			add(inHex, "\n    message %d %x", m.Number, []byte(m.Payload))
			add(!inHex, "\n    message %d %+q", m.Number, []byte(m.Payload))
			add(m.Quarantined, " (quarantined)")
		}
	}
	for _, end := range e.Ends {
		add(true, "\n  session %d epoch %d ends: %s", end.Session, end.Epoch, end.Ending)
	}
	for _, call := range e.Skipped {
		add(true, "\n  quarantined: %s", call)
	}
	add(e.Panicked != "", "\n  the service panicked: %s", e.Panicked)
	return text.String() + "\n"
}
