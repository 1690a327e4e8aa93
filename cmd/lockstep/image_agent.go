package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/service"
)

// loadedAgent is a real agent that has loaded an image, around a service that does nothing. So these
// commands accept, and see, just what a node does.
type loadedAgent struct {
	header image.Header
	fence  batch.Fence
	agent  *service.ClusteredServiceAgent
	link   *control.Link
}

func loadAgent(open func() (io.ReadCloser, error)) (*loadedAgent, error) {
	file, err := open()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	in, err := image.NewReader(file)
	if err != nil {
		return nil, err
	}
	if in.Header.Position == 0 {
		return nil, errors.New("the image is at position 0")
	}
	l := &loadedAgent{header: in.Header, link: control.NewLink()}
	l.agent = service.NewAgent(service.AgentConfig{
		Cluster: in.Header.Cluster, Log: noLog{}, Images: oneImage(open), Streams: stream.Discard{}, Link: l.link,
		Factory: func() service.ClusteredService { return inert{} },
	})
	err = l.do(control.JoinLog{Image: in.Header.Position})
	p := l.link.Progress()
	l.fence = batch.Fence{Term: p.Term, Next: p.NextBatch}
	return l, err
}

func (l *loadedAgent) do(c control.Command) error {
	l.link.Commands <- c
	_, err := l.agent.DoWork()
	return err
}

type inert struct{ service.Base }

func (inert) AppVersions() (oldest, newest uint32)             { return 1, math.MaxUint32 }
func (inert) OnStart(service.Cluster, *service.Snapshot) error { return nil }
func (inert) OnSessionMessage(*service.ClientSession, []byte)  {}
func (inert) OnTakeSnapshot(io.Writer) error                   { return errors.ErrUnsupported }

type noLog struct{}

func (noLog) CommitPosition() service.LogPosition { return 0 }
func (noLog) Committed() <-chan struct{}          { return nil }
func (noLog) Read(service.LogPosition) (control.Entry, bool, error) {
	return control.Entry{}, false, errors.ErrUnsupported
}

type oneImage func() (io.ReadCloser, error)

func (o oneImage) Open(service.LogPosition) (io.ReadCloser, error)     { return o() }
func (oneImage) Save(service.LogPosition, func(io.Writer) error) error { return errors.ErrUnsupported }

// part is the agent's own fields, or one stream, session, timer, value or change.
type part struct {
	Kind   string  `json:"kind"`
	Key    string  `json:"key,omitempty"`
	Fields []field `json:"fields"`
}

func (p part) name() string {
	if p.Key == "" {
		return p.Kind
	}
	return p.Kind + " " + p.Key
}

type field struct {
	Name string `json:"name"`
	// Text is safe to show. Two fields are equal if their values are.
	Text  string `json:"value"`
	value any
}

func (l *loadedAgent) parts() (parts []part, err error) {
	err = l.do(control.Describe{Visit: func(kind, key string, record any) {
		parts = append(parts, part{Kind: kind, Key: key, Fields: flatten(nil, "", reflect.ValueOf(record))})
	}})
	return parts, err
}

// flatten lists a struct's fields, and those of the structs in it.
func flatten(fields []field, prefix string, record reflect.Value) []field {
	for i := range record.NumField() {
		declared, value := record.Type().Field(i), record.Field(i)
		switch name := prefix + declared.Name; {
		case declared.Anonymous:
			fields = flatten(fields, prefix, value)
		case value.Kind() == reflect.Struct && value.Type() != reflect.TypeFor[run.Run]():
			fields = flatten(fields, name+".", value)
		default:
			fields = append(fields, field{Name: name, Text: fieldText(name, value), value: value.Interface()})
		}
	}
	return fields
}

func fieldText(name string, value reflect.Value) string {
	switch v := value.Interface().(type) {
	case string:
		return fmt.Sprintf("%+q", v)
	case run.Run:
		return fmt.Sprintf("%d from number %d, in %d bytes", v.Count, v.First, len(v.Bytes))
	case int64:
		if name == "Time" || name == "Deadline" {
			return time.Unix(0, v).UTC().Format(time.RFC3339Nano)
		}
	case uint64:
		if name == "Digest" {
			return fmt.Sprintf("%016x", v)
		}
	}
	if value.Kind() == reflect.Array { // a token's hash, or the random state
		return hidden
	}
	return fmt.Sprint(value)
}

const hidden = "(not shown)"
