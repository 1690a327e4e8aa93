// Package proto has signatures of the old protobuf API. Vet judges that by name, and so needs no bodies.
package proto

type Message interface {
	Reset()
	String() string
	ProtoMessage()
}

func Marshal(Message) ([]byte, error)  { return nil, nil }
func Unmarshal([]byte, Message) error  { return nil }
func CompactTextString(Message) string { return "" }

type Buffer struct{ buf []byte }

func NewBuffer([]byte) *Buffer        { return nil }
func (*Buffer) SetDeterministic(bool) {}
func (*Buffer) Marshal(Message) error { return nil }
