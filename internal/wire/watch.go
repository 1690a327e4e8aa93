package wire

import (
	"fmt"
	"slices"
	"time"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/flat"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/watch"
)

// These are the frames of a watcher's connection, which any replica serves.

// MaxWantBytes bounds a watcher's frames after the first.
const MaxWantBytes = watch.MaxNames*watch.MaxNameBytes + 2*ControlBytes

var pushedValue = flat.Layout{flat.Bytes, flat.U64, flat.Bytes, flat.Strings, flat.U64, flat.U64, flat.Bytes}

// Watch opens a watcher's connection. Reading answers it.
type Watch struct {
	// Cluster is checked if it is given.
	Cluster string
	Topic   lockstep.WatchTopic
	Label   string
}

// Watch encodes f.
func (e *Encoder) Watch(f Watch) []byte {
	b := e.start()
	cluster, topic, label := b.CreateString(f.Cluster), b.CreateString(string(f.Topic)), b.CreateString(f.Label)
	schema.WatchStart(b)
	schema.WatchAddCluster(b, cluster)
	schema.WatchAddTopic(b, topic)
	schema.WatchAddName(b, label)
	return e.finish(schema.BodyWatch, schema.WatchEnd(b))
}

// Watch decodes the frame.
func (f Frame) Watch() (Watch, error) {
	var t schema.Watch
	t.Init(f.body.Bytes, f.body.Pos)
	w := Watch{Cluster: string(t.Cluster()), Topic: lockstep.WatchTopic(t.Topic()), Label: string(t.Name())}
	if w.Topic != lockstep.ConfigTopic && w.Topic != lockstep.ViewTopic {
		return Watch{}, fmt.Errorf("%w: the topic is %q or %q, not %.64q", ErrMalformed, lockstep.ConfigTopic, lockstep.ViewTopic, w.Topic)
	}
	if err := watch.CheckLabel(w.Label); err != nil {
		return Watch{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return w, nil
}

// Want encodes f.
func (e *Encoder) Want(f watch.Want) []byte {
	b := e.start()
	names := e.strings(f.Names)
	schema.WantStart(b)
	schema.WantAddRequest(b, f.Request)
	schema.WantAddAfter(b, f.After)
	schema.WantAddNames(b, names)
	return e.finish(schema.BodyWant, schema.WantEnd(b))
}

// Want decodes the frame.
func (f Frame) Want() (watch.Want, error) {
	var t schema.Want
	t.Init(f.body.Bytes, f.body.Pos)
	w := watch.Want{Request: t.Request(), After: t.After(), Names: texts(t.NamesLength(), t.Names)}
	if err := watch.CheckNames(w.Names); err != nil {
		return watch.Want{}, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return w, nil
}

func texts(count int, at func(int) []byte) []string {
	all := slices.Grow([]string(nil), count)
	for i := range count {
		all = append(all, string(at(i)))
	}
	return all
}

// Push encodes one part.
func (e *Encoder) Push(f watch.Push) []byte {
	b := e.start()
	each := make([]flatbuffers.UOffsetT, len(f.Values))
	for i, v := range f.Values {
		name, text, by, dependsOn := b.CreateString(v.Name), b.CreateString(v.Text), b.CreateString(v.By), e.strings(v.DependsOn)
		schema.PushedValueStart(b)
		schema.PushedValueAddVersion(b, v.Version)
		schema.PushedValueAddPosition(b, uint64(v.Position))
		if !v.Time.IsZero() {
			schema.PushedValueAddTime(b, v.Time.UnixNano())
		}
		schema.PushedValueAddBy(b, by)
		schema.PushedValueAddName(b, name)
		schema.PushedValueAddText(b, text)
		schema.PushedValueAddDependsOn(b, dependsOn)
		each[i] = schema.PushedValueEnd(b)
	}
	values, absent := b.CreateVectorOfTables(each), e.strings(f.Absent)
	schema.PushStart(b)
	schema.PushAddRequest(b, f.Request)
	schema.PushAddVersion(b, f.Version)
	schema.PushAddNonce(b, f.Nonce)
	schema.PushAddValues(b, values)
	schema.PushAddAbsent(b, absent)
	schema.PushAddMore(b, f.More)
	return e.finish(schema.BodyPush, schema.PushEnd(b))
}

// Push decodes the frame.
func (f Frame) Push() (watch.Push, error) {
	var t schema.Push
	t.Init(f.body.Bytes, f.body.Pos)
	if t.Nonce() == 0 {
		return watch.Push{}, fmt.Errorf("%w: a push has no nonce", ErrMalformed)
	}
	p := watch.Push{Request: t.Request(), Version: t.Version(), Nonce: t.Nonce(), Absent: texts(t.AbsentLength(), t.Absent), More: t.More()}
	p.Values = slices.Grow(p.Values, t.ValuesLength())
	var v schema.PushedValue
	for i := range t.ValuesLength() {
		t.Values(&v, i)
		p.Values = append(p.Values, &lockstep.Value{
			Name: string(v.Name()), Version: v.Version(), Text: string(v.Text()), DependsOn: texts(v.DependsOnLength(), v.DependsOn),
			Position: lockstep.Position(v.Position()), Time: time.Unix(0, v.Time()).UTC(), By: string(v.By()),
		})
	}
	return p, nil
}

// Verdict encodes f.
func (e *Encoder) Verdict(f watch.Verdict) []byte {
	b := e.start()
	reason := b.CreateString(f.Reason)
	schema.VerdictStart(b)
	schema.VerdictAddNonce(b, f.Nonce)
	schema.VerdictAddAccepted(b, f.Accepted)
	schema.VerdictAddReason(b, reason)
	schema.VerdictAddRejected(b, f.Rejected)
	return e.finish(schema.BodyVerdict, schema.VerdictEnd(b))
}

// Verdict decodes the frame.
func (f Frame) Verdict() (watch.Verdict, error) {
	var t schema.Verdict
	t.Init(f.body.Bytes, f.body.Pos)
	if size := len(t.Reason()); size > watch.MaxReasonBytes {
		return watch.Verdict{}, fmt.Errorf("%w: a reason has %d bytes at most, not %d", ErrMalformed, watch.MaxReasonBytes, size)
	}
	return watch.Verdict{Nonce: t.Nonce(), Accepted: t.Accepted(), Rejected: t.Rejected(), Reason: string(t.Reason())}, nil
}
