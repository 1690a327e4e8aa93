// Package library stands for another module.
package library

import (
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/runtime/protoimpl"
)

var (
	pool   = sync.Pool{New: func() any { return new([]byte) }}
	cache  = map[string]int{}
	serial int
)

func Stamp() int64 { return now().UnixNano() }

func now() time.Time { return time.Now() }

func Serial() int {
	serial++
	return serial
}

func Length(s string) int {
	defer pool.Put(pool.Get())
	cache[s] = len(s)
	return cache[s]
}

func Keys[M ~map[K]V, K comparable, V any](m M) (keys []K) {
	for k := range m {
		keys = append(keys, k)
	}
	return keys
}

type Amount struct{ units *int }

func (a Amount) Add(b Amount) Amount { return Amount{new(*a.units + *b.units)} }

type List[T any] struct{ items []T }

func (l *List[T]) Add(item T) { l.items = append(l.items, item) }

func (l *List[T]) Each(visit func(T)) {
	for _, item := range l.items {
		visit(item)
	}
}

// Message is a protobuf message of the opaque API.
type Message struct {
	state           protoimpl.MessageState
	xxx_hidden_Note string
}

func (m *Message) GetNote() string     { return m.xxx_hidden_Note }
func (m *Message) SetNote(note string) { m.xxx_hidden_Note = note }

func Decode(b []byte, m proto.Message) error {
	return fmt.Errorf("decoding: %w", proto.Unmarshal(b, m))
}
