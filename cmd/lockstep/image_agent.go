package main

import (
	"fmt"
	"io"
	"reflect"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/run"
)

func loadAgent(open func() (io.ReadCloser, error)) (*datadir.Agent, error) {
	file, err := open()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return datadir.LoadAgent(file)
}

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

func describeAgent(agent *datadir.Agent) (parts []part, err error) {
	err = agent.Do(control.Describe{Visit: func(kind, key string, record any) {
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
