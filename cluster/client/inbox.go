package client

import (
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// Reply is what the service offered to the session.
type Reply struct {
	// Number counts the session's replies from 1.
	Number uint64
	// Cause is the number of this session's message in whose hook the reply was offered, or else 0.
	Cause uint64
	// Payload is the reply's bytes.
	Payload []byte
}

// span is consecutive replies. Numbers have gaps where Call has taken some.
type span struct {
	first uint64
	count uint32
}

type replyBuffer struct {
	bytes []byte
	spans []span
}

// inbox holds the replies that have arrived and not been received. New ones go in one buffer while the
// application reads the other, so a borrowed payload stays in place until the next refill.
type inbox struct {
	filling, lent replyBuffer
	// current and spans are what is left of lent.
	current run.Run
	spans   []span
	size    int
	// taken is the number of the last reply given to the application.
	taken uint64
}

func (in *inbox) add(replies run.Run) {
	if replies.Count == 0 {
		return
	}
	in.filling.bytes = append(in.filling.bytes, replies.Bytes...)
	in.filling.spans = append(in.filling.spans, span{first: replies.First, count: replies.Count})
	in.size += len(replies.Bytes)
}

// refill ends the loan of all that take has returned.
func (in *inbox) refill() {
	if len(in.current.Bytes) == 0 {
		in.lent, in.filling = in.filling, replyBuffer{bytes: in.lent.bytes[:0], spans: in.lent.spans[:0]}
		in.current, in.spans = run.Run{Bytes: in.lent.bytes}, in.lent.spans
	}
}

// take fills as much of into as it can, and returns how much.
func (in *inbox) take(into []Reply) int {
	rest, number, left := in.current.Bytes, in.current.First, in.current.Count
	taken := 0
	for ; taken < len(into) && len(rest) > 0; taken++ {
		if left == 0 {
			number, left, in.spans = in.spans[0].first, in.spans[0].count, in.spans[1:]
		}
		var item []byte
		item, rest = run.Cut(rest)
		reply := &into[taken]
		reply.Number = number
		reply.Cause, reply.Payload = wire.SplitReply(item)
		number, left = number+1, left-1
	}
	if taken > 0 {
		in.taken = number - 1
	}
	in.size -= len(in.current.Bytes) - len(rest)
	in.current = run.Run{First: number, Count: left, Bytes: rest}
	return taken
}
