package transport

import (
	"encoding/binary"
	"fmt"
	"slices"

	pb "github.com/lni/dragonboat/v4/raftpb"
)

// Stored is a leader's word that it has stored its entries up to LogIndex. Raft has no such message, and no use for this type.
const Stored = pb.Ping

// Frame is what a link sends at one time.
type Frame struct {
	Messages []pb.Message
	// Report is empty unless the sender has a new one.
	Report []byte
}

// The meta of a frame of messages is 64-bit words, and then the report. The words are the number of messages, then each message's,
// each followed by those of its entries. Dragonboat's own encoding is not used, because malformed input can make its
// decoders loop for ever, or overflow the stack. A message's Snapshot is left out: the follower fetches it with a call.
const (
	word         = 8
	messageWords = 12
	entryWords   = 8
)

func appendWords(meta []byte, words ...uint64) []byte {
	for _, w := range words {
		meta = binary.LittleEndian.AppendUint64(meta, w)
	}
	return meta
}

func appendMessages(meta []byte, commands [][]byte, frame Frame) ([]byte, [][]byte) {
	meta = appendWords(meta, uint64(len(frame.Messages)))
	for i := range frame.Messages {
		m, reject := &frame.Messages[i], uint64(0)
		if m.Reject {
			reject = 1
		}
		meta = appendWords(meta, uint64(m.Type), m.To, m.From, m.ShardID, m.Term, m.LogTerm, m.LogIndex, m.Commit,
			reject, m.Hint, m.HintHigh, uint64(len(m.Entries)))
		for _, e := range m.Entries {
			meta = appendWords(meta, uint64(e.Type), e.Term, e.Index, e.Key, e.ClientID, e.SeriesID, e.RespondedTo, uint64(len(e.Cmd)))
			commands = append(commands, e.Cmd)
		}
	}
	return append(meta, frame.Report...), commands
}

// words is what is left of a meta.
type words []byte

// holds reports whether count records of a size are left.
func (w words) holds(count uint64, size int) bool { return count <= uint64(len(w)/(size*word)) }

func (w *words) next() uint64 {
	value := binary.LittleEndian.Uint64(*w)
	*w = (*w)[word:]
	return value
}

var errSizes = fmt.Errorf("%w: its messages and entries do not add up to its size", errBadFrame)

// parseMessages returns entries that point into data, and a report that points into w. It reuses the memory of into.
func parseMessages(w words, data []byte, into []pb.Message) (frame Frame, err error) {
	if !w.holds(1, 1) {
		return frame, errSizes
	}
	messages := w.next()
	if messages > maxQueuedMessages || !w.holds(messages, messageWords) {
		return frame, errSizes
	}
	frame.Messages = slices.Grow(into[:0], int(messages))[:messages]
	for i := range frame.Messages {
		if !w.holds(1, messageWords) {
			return frame, errSizes
		}
		m := &frame.Messages[i]
		*m = pb.Message{
			Type: pb.MessageType(w.next()), To: w.next(), From: w.next(), ShardID: w.next(), Term: w.next(),
			LogTerm: w.next(), LogIndex: w.next(), Commit: w.next(), Reject: w.next() != 0, Hint: w.next(), HintHigh: w.next(),
		}
		if entries := w.next(); !w.holds(entries, entryWords) {
			return frame, errSizes
		} else if entries > 0 {
			m.Entries = make([]pb.Entry, entries)
		}
		for j := range m.Entries {
			m.Entries[j] = pb.Entry{
				Type: pb.EntryType(w.next()), Term: w.next(), Index: w.next(),
				Key: w.next(), ClientID: w.next(), SeriesID: w.next(), RespondedTo: w.next(),
			}
			size := w.next()
			if size > uint64(len(data)) {
				return frame, errSizes
			}
			m.Entries[j].Cmd, data = data[:size:size], data[size:]
		}
	}
	if len(data) > 0 {
		return frame, errSizes
	}
	if len(w) > 0 {
		frame.Report = w
	}
	return frame, nil
}
