package batch

import (
	"errors"
	"fmt"
	"math"
	"time"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/flat"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

var layout = flat.Layout{
	flat.U64, flat.U64, flat.U64,
	flat.Table(flat.Layout{flat.U64, flat.U64, flat.U64, flat.U64, flat.U64, flat.U64, flat.U64, flat.U64, flat.U64, flat.U64, flat.U32, flat.U64, flat.U64}),
	flat.Table(flat.Layout{flat.U8, flat.U64, flat.U64, flat.U8, flat.U32, flat.Table(changeLayout), flat.Table(closeLayout)}),
	flat.Tables(flat.Layout{flat.U64, flat.U64, flat.Bytes, flat.U64, flat.U64, flat.Bytes, flat.Bytes, flat.U64, flat.U32, flat.U32, flat.U8, flat.U64, flat.Bytes}),
	flat.Tables(flat.Layout{flat.U64, flat.U64, flat.U64, flat.U64, flat.U32, flat.Bytes}),
	flat.Tables(flat.Layout{flat.U64, flat.U8, flat.U64}),
	flat.U8, flat.U64, flat.Words, flat.U64, flat.U64,
	flat.Tables(flat.Layout{flat.U64, flat.U64, flat.U64, flat.U64}),
}

// version1Identifier stands where schema.BatchIdentifier does.
const version1Identifier = "LSB1"

func root(entry []byte, verifier flat.Verifier, l flat.Layout) (t schema.Batch, err error) {
	if len(entry) < 8 || (string(entry[4:8]) != schema.BatchIdentifier && string(entry[4:8]) != version1Identifier) {
		return t, errors.New("the entry is of a kind or version that this build does not know")
	}
	if err := verifier.Root(l); err != nil {
		return t, err
	}
	t.Init(entry, flatbuffers.GetUOffsetT(entry))
	return t, nil
}

// Peek returns the fence of an entry without decoding the rest.
func Peek(entry []byte) (term lockstep.Term, number uint64, ok bool) {
	t, err := root(entry, flat.Verifier{Buffer: entry}, layout[:2])
	if err != nil {
		return 0, 0, false
	}
	return lockstep.Term(t.Term()), t.Number(), true
}

// Decode verifies an entry and fills b from it. The runs point into entry.
func (b *Batch) Decode(entry []byte) error {
	t, err := root(entry, flat.Verifier{Buffer: entry, Strict: true}, layout)
	if err != nil {
		return err
	}
	b.Reset()
	b.Term, b.Number, b.Time = lockstep.Term(t.Term()), t.Number(), t.Time()
	b.Version1, b.Checkpoint = string(entry[4:8]) == version1Identifier, t.Checkpoint()
	b.decodeLeadership(&t)
	b.decodeSilences(&t)
	if (b.Leadership != nil) != (b.Number == 0) {
		return fmt.Errorf("batch %d: NewLeadershipTerm must be batch 0, and no other", b.Number)
	}
	return errors.Join(b.decodeAction(&t), b.decodeConnects(&t), b.decodeRuns(&t), b.decodeEnds(&t), b.decodeRecord(&t))
}

func (b *Batch) decodeRecord(t *schema.Batch) error {
	r, count := &b.Confirmed, t.ConfirmedDigestsLength()
	if last := t.ConfirmedPosition(); uint64(count) > min(last, confirm.MaxDigests) || last > math.MaxInt64 {
		return fmt.Errorf("a record has %d digests up to position %d", count, last)
	}
	r.Output.Last, r.Image = lockstep.Position(t.ConfirmedPosition()), confirm.Image{Position: lockstep.Position(t.ImagePosition()), Digest: t.ImageDigest()}
	for i := range count {
		r.Output.Values = append(r.Output.Values, t.ConfirmedDigests(i))
	}
	return nil
}

func (b *Batch) decodeLeadership(t *schema.Batch) {
	var l schema.NewLeadershipTerm
	if t.Leadership(&l) == nil {
		return
	}
	b.Leadership = &NewLeadershipTerm{
		Leader:     lockstep.MemberID(l.Leader()),
		Seed:       l.Seed(),
		AppVersion: l.AppVersion(),
		Limits: lockstep.Limits{
			MaxMessageBytes:  int64(l.MaxMessageBytes()),
			MaxSessions:      int64(l.MaxSessions()),
			MaxTimers:        int64(l.MaxTimers()),
			OutboxSoftBytes:  int64(l.OutboxSoftBytes()),
			OutboxHardBytes:  int64(l.OutboxHardBytes()),
			OutboxTotalBytes: int64(l.OutboxTotalBytes()),
			MaxStreams:       int64(l.MaxStreams()),
		},
		Incarnation:  lockstep.Incarnation(l.Incarnation()),
		Inherited:    lockstep.Position(l.Inherited()),
		AbandonsTerm: lockstep.Term(l.AbandonsTerm()),
	}
}

func (b *Batch) decodeAction(t *schema.Batch) (err error) {
	var a schema.ClusterActionRequest
	if t.Action(&a) == nil {
		return nil
	}
	b.Action = ClusterActionRequest{Action: a.Action(), Taker: lockstep.MemberID(a.Taker()), AppVersion: a.AppVersion()}
	b.Action.Dispute = Check{Position: lockstep.Position(a.DisputedPosition()), Image: a.DisputedImage()}
	if _, known := schema.EnumNamesAction[b.Action.Action]; !known {
		return fmt.Errorf("unknown action %d", a.Action())
	}
	if b.Action.Change, err = decodeChange(&a); err != nil {
		return err
	}
	b.Action.Close, err = decodeClose(&a)
	return err
}

func (b *Batch) decodeSilences(t *schema.Batch) {
	var s schema.SessionSilence
	for i := range t.SilencesLength() {
		t.Silences(&s, i)
		b.Silences = append(b.Silences, SessionSilence{
			Session: lockstep.SessionID(s.Session()),
			Epoch:   s.Epoch(),
			Silence: Silence{Silent: time.Duration(s.Silent()), Unacking: time.Duration(s.Unacking())},
		})
	}
}

func (b *Batch) decodeConnects(t *schema.Batch) error {
	var c schema.SessionConnect
	for i := range t.ConnectsLength() {
		t.Connects(&c, i)
		if c.TokenHashLength() != len(TokenHash{}) {
			return fmt.Errorf("a token hash has %d bytes", c.TokenHashLength())
		}
		if size := max(len(c.Principal()), len(c.Name()), len(c.Address())); size > MaxNameBytes {
			return fmt.Errorf("a principal, a name or an address has %d bytes", size)
		}
		b.Connects = append(b.Connects, Connect{
			Request:    c.Request(),
			Session:    lockstep.SessionID(c.Session()),
			TokenHash:  TokenHash(c.TokenHashBytes()),
			Connection: c.Connection(),
			Received:   c.Received(),
			Principal:  string(c.Principal()),
			Name:       string(c.Name()),
			Admin:      c.Admin(),
			FirstReply: c.FirstReply(),
			Timeouts: Timeouts{
				Disconnect: time.Duration(c.DisconnectTimeoutMs()) * time.Millisecond,
				Expiry:     time.Duration(c.TimeoutMs()) * time.Millisecond,
			},
			Incarnation: lockstep.Incarnation(c.Incarnation()),
			Address:     string(c.Address()),
		})
	}
	return nil
}

func (b *Batch) decodeRuns(t *schema.Batch) error {
	var r schema.SessionRun
	for i := range t.RunsLength() {
		t.Runs(&r, i)
		messages := run.Run{First: r.First(), Count: r.Count(), Bytes: r.MessagesBytes()}
		if err := messages.Check(0, math.MaxInt32); err != nil {
			return err
		}
		b.Runs = append(b.Runs, Run{
			Session:  lockstep.SessionID(r.Session()),
			Epoch:    r.Epoch(),
			Received: r.Received(),
			Messages: messages,
		})
	}
	return nil
}

func (b *Batch) decodeEnds(t *schema.Batch) error {
	var e schema.SessionEnd
	for i := range t.EndsLength() {
		t.Ends(&e, i)
		if _, known := schema.EnumNamesEnding[e.Ending()]; !known || e.Ending() == schema.EndingNone {
			return fmt.Errorf("unknown session ending %d", e.Ending())
		}
		b.Ends = append(b.Ends, End{Session: lockstep.SessionID(e.Session()), Ending: e.Ending(), Epoch: e.Epoch()})
	}
	return nil
}
