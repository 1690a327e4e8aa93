package workload

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
)

// Garbled is the Op of a message or reply that did not arrive as it was written.
const Garbled = "garbled"

// Request is a message. Its operation gives Key and Value their meaning.
type Request struct {
	Op string
	// Number counts the session's messages, from 1.
	Number uint64
	Key    int   `json:",omitzero"`
	Value  int64 `json:",omitzero"`
	// Pad is how many bytes of filling follow it.
	Pad int `json:",omitzero"`
}

// Reply is what the service offers.
type Reply struct {
	Op string
	// Number counts the session's replies, from 1. Cause is the Number of the session's own message that
	// caused it, if one did.
	Number uint64
	Cause  uint64 `json:",omitzero"`
	Value  int64  `json:",omitzero"`
	Pad    int    `json:",omitzero"`
}

const maxPad = 400 << 10

var filling = func() []byte {
	b := make([]byte, maxPad+256)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
}()

func pad(number uint64, size int) []byte { return filling[number%256:][:min(max(size, 0), maxPad)] }

func encode(value any, pad []byte) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return append(append(data, '\n'), pad...)
}

func (r Request) encode() []byte { return encode(r, pad(r.Number, r.Pad)) }
func (r Reply) encode() []byte   { return encode(r, pad(r.Number, r.Pad)) }

func decodeRequest(data []byte) (r Request) {
	head, rest, _ := bytes.Cut(data, []byte("\n"))
	if json.Unmarshal(head, &r) != nil || !bytes.Equal(rest, pad(r.Number, r.Pad)) {
		r.Op = Garbled
	}
	return r
}

func decodeReply(data []byte) (r Reply) {
	head, rest, _ := bytes.Cut(data, []byte("\n"))
	if json.Unmarshal(head, &r) != nil || !bytes.Equal(rest, pad(r.Number, r.Pad)) {
		r.Op = Garbled
	}
	return r
}
