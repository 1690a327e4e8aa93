package wire

import (
	"fmt"
	"maps"
	"slices"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
)

// These are the frames of a reader's connection, which any replica serves. Each has an Encoder method
// and a Frame method of its name.

// MaxQueryBytes bounds a query's request.
const MaxQueryBytes = 64 << 10

// Reading answers Read.
type Reading struct {
	Cluster   ids.Cluster
	Addresses []string
}

// Place answers Locate, and any request that this replica cannot serve.
type Place struct {
	Outcome schema.Outcome
	// After is the number found. With Trimmed and Lacking, it is that before the next event to be had here.
	After uint64
}

// Answer answers Query.
type Answer struct {
	Error    string
	Payload  []byte
	Position lockstep.Position
	Time     int64
	Cursors  map[string]uint64
}

// Read opens a reader's connection. The cluster's name is checked if it is given.
func (e *Encoder) Read(cluster string) []byte {
	b := e.start()
	name := b.CreateString(cluster)
	schema.ReadStart(b)
	schema.ReadAddCluster(b, name)
	return e.finish(schema.BodyRead, schema.ReadEnd(b))
}

// Read decodes the frame.
func (f Frame) Read() (cluster string) {
	var t schema.Read
	t.Init(f.body.Bytes, f.body.Pos)
	return string(t.Cluster())
}

// Reading encodes f.
func (e *Encoder) Reading(f Reading) []byte {
	b := e.start()
	addresses, name := e.strings(f.Addresses), b.CreateString(f.Cluster.Name)
	schema.ReadingStart(b)
	schema.ReadingAddIncarnation(b, uint64(f.Cluster.Incarnation))
	schema.ReadingAddCluster(b, name)
	schema.ReadingAddAddresses(b, addresses)
	return e.finish(schema.BodyReading, schema.ReadingEnd(b))
}

// Reading decodes the frame.
func (f Frame) Reading() Reading {
	var t schema.Reading
	t.Init(f.body.Bytes, f.body.Pos)
	r := Reading{Cluster: ids.Cluster{Name: string(t.Cluster()), Incarnation: lockstep.Incarnation(t.Incarnation())}}
	for i := range min(t.AddressesLength(), maxAddresses) {
		r.Addresses = append(r.Addresses, string(t.Addresses(i)))
	}
	return r
}

// Subscribe asks for a stream's events after a number.
type Subscribe struct {
	Stream string
	After  uint64
	// SeenPosition, unless 0, and SeenTime are the entry and the time that the client has for the event of that number.
	SeenPosition lockstep.Position
	SeenTime     int64
}

// Subscribe encodes f.
func (e *Encoder) Subscribe(f Subscribe) []byte {
	b := e.start()
	text := b.CreateString(f.Stream)
	schema.SubscribeStart(b)
	schema.SubscribeAddAfter(b, f.After)
	schema.SubscribeAddSeenPosition(b, uint64(f.SeenPosition))
	schema.SubscribeAddSeenTime(b, f.SeenTime)
	schema.SubscribeAddStream(b, text)
	return e.finish(schema.BodySubscribe, schema.SubscribeEnd(b))
}

// Subscribe decodes the frame.
func (f Frame) Subscribe() (Subscribe, error) {
	var t schema.Subscribe
	t.Init(f.body.Bytes, f.body.Pos)
	name, err := streamName(t.Stream())
	return Subscribe{Stream: name, After: t.After(), SeenPosition: lockstep.Position(t.SeenPosition()), SeenTime: t.SeenTime()}, err
}

func streamName(text []byte) (string, error) {
	if err := stream.CheckName(string(text)); err != nil {
		return "", fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return string(text), nil
}

// Events carries consecutive chunks. Without any, it is a keepalive.
func (e *Encoder) Events(chunks []byte) []byte {
	b := e.start()
	body := b.CreateByteVector(chunks)
	schema.EventsStart(b)
	schema.EventsAddChunks(b, body)
	return e.finish(schema.BodyEvents, schema.EventsEnd(b))
}

// Events decodes the frame, and returns its chunks once they have passed CheckEvents.
func (f Frame) Events(after uint64) (chunks []byte, last uint64, err error) {
	var t schema.Events
	t.Init(f.body.Bytes, f.body.Pos)
	if last, err = CheckEvents(t.ChunksBytes(), after); err != nil {
		return nil, 0, err
	}
	return t.ChunksBytes(), last, nil
}

// CheckEvents checks that chunks hold the event after a number, if they hold any, and leave no gap from there. It
// returns the number of their last event.
func CheckEvents(chunks []byte, after uint64) (last uint64, err error) {
	last = after
	for rest := chunks; len(rest) > 0; {
		var chunk []byte
		if chunk, rest, err = stream.Cut(rest); err != nil {
			return 0, fmt.Errorf("%w: %w", ErrMalformed, err)
		}
		c := stream.Peek(chunk)
		if c.Last() <= last || c.Events.First-1 > last || (last != after && c.Events.First-1 != last) {
			return 0, fmt.Errorf("%w: a chunk has events %d to %d, where %d is next", ErrMalformed, c.Events.First, c.Last(), last+1)
		}
		last = c.Last()
	}
	return last, nil
}

// Locate asks for the place before a stream's first event at or after a time.
func (e *Encoder) Locate(name string, time int64) []byte {
	b := e.start()
	text := b.CreateString(name)
	schema.LocateStart(b)
	schema.LocateAddTime(b, time)
	schema.LocateAddStream(b, text)
	return e.finish(schema.BodyLocate, schema.LocateEnd(b))
}

// Locate decodes the frame.
func (f Frame) Locate() (name string, time int64, err error) {
	var t schema.Locate
	t.Init(f.body.Bytes, f.body.Pos)
	name, err = streamName(t.Stream())
	return name, t.Time(), err
}

// Place encodes f.
func (e *Encoder) Place(f Place) []byte {
	b := e.start()
	schema.PlaceStart(b)
	schema.PlaceAddAfter(b, f.After)
	schema.PlaceAddOutcome(b, f.Outcome)
	return e.finish(schema.BodyPlace, schema.PlaceEnd(b))
}

// Place decodes the frame.
func (f Frame) Place() Place {
	var t schema.Place
	t.Init(f.body.Bytes, f.body.Pos)
	return Place{Outcome: t.Outcome(), After: t.After()}
}

// Query carries a read-only request.
func (e *Encoder) Query(request []byte, stale bool) []byte {
	b := e.start()
	body := b.CreateByteVector(request)
	schema.QueryStart(b)
	schema.QueryAddRequest(b, body)
	schema.QueryAddStale(b, stale)
	return e.finish(schema.BodyQuery, schema.QueryEnd(b))
}

// Query decodes the frame.
func (f Frame) Query() (request []byte, stale bool) {
	var t schema.Query
	t.Init(f.body.Bytes, f.body.Pos)
	return t.RequestBytes(), t.Stale()
}

// Answer encodes f.
func (e *Encoder) Answer(f Answer) []byte {
	b := e.start()
	var each []flatbuffers.UOffsetT
	for _, name := range slices.Sorted(maps.Keys(f.Cursors)) {
		text := b.CreateString(name)
		schema.StreamCursorStart(b)
		schema.StreamCursorAddAfter(b, f.Cursors[name])
		schema.StreamCursorAddStream(b, text)
		each = append(each, schema.StreamCursorEnd(b))
	}
	cursors, payload, failure := b.CreateVectorOfTables(each), b.CreateByteVector(f.Payload), b.CreateString(f.Error)
	schema.AnswerStart(b)
	schema.AnswerAddPosition(b, uint64(f.Position))
	schema.AnswerAddTime(b, f.Time)
	schema.AnswerAddError(b, failure)
	schema.AnswerAddPayload(b, payload)
	schema.AnswerAddCursors(b, cursors)
	return e.finish(schema.BodyAnswer, schema.AnswerEnd(b))
}

// Answer decodes the frame.
func (f Frame) Answer() Answer {
	var t schema.Answer
	t.Init(f.body.Bytes, f.body.Pos)
	a := Answer{Error: string(t.Error()), Payload: t.PayloadBytes(), Position: lockstep.Position(t.Position()), Time: t.Time(), Cursors: map[string]uint64{}}
	var cursor schema.StreamCursor
	for i := range t.CursorsLength() {
		t.Cursors(&cursor, i)
		a.Cursors[string(cursor.Stream())] = cursor.After()
	}
	return a
}
