package transport

import (
	"encoding/binary"
	"fmt"

	pb "github.com/lni/dragonboat/v4/raftpb"
)

// The meta of a frame of messages is 64-bit words: the batch's, then each message's, each followed by
// those of its entries. Dragonboat's own encoding is not used, because malformed input can make its
// decoders loop for ever, or overflow the stack. A message's Snapshot is left out: it travels in chunks.
const (
	word         = 8
	batchWords   = 3
	messageWords = 12
	entryWords   = 8
)

func appendWords(meta []byte, words ...uint64) []byte {
	for _, w := range words {
		meta = binary.LittleEndian.AppendUint64(meta, w)
	}
	return meta
}

func appendMessages(meta []byte, commands [][]byte, batch pb.MessageBatch) ([]byte, [][]byte) {
	meta = appendWords(meta, batch.DeploymentId, uint64(batch.BinVer), uint64(len(batch.Requests)))
	for i := range batch.Requests {
		m, reject := &batch.Requests[i], uint64(0)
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
	return meta, commands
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

// parseMessages returns entries that point into data.
func parseMessages(w words, data []byte) (batch pb.MessageBatch, err error) {
	if !w.holds(1, batchWords) {
		return batch, errSizes
	}
	batch.DeploymentId, batch.BinVer = w.next(), uint32(w.next())
	messages := w.next()
	if !w.holds(messages, messageWords) {
		return batch, errSizes
	}
	batch.Requests = make([]pb.Message, messages)
	for i := range batch.Requests {
		if !w.holds(1, messageWords) {
			return batch, errSizes
		}
		m := &batch.Requests[i]
		*m = pb.Message{
			Type: pb.MessageType(w.next()), To: w.next(), From: w.next(), ShardID: w.next(), Term: w.next(),
			LogTerm: w.next(), LogIndex: w.next(), Commit: w.next(), Reject: w.next() != 0, Hint: w.next(), HintHigh: w.next(),
		}
		if entries := w.next(); !w.holds(entries, entryWords) {
			return batch, errSizes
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
				return batch, errSizes
			}
			m.Entries[j].Cmd, data = data[:size:size], data[size:]
		}
	}
	if len(w)+len(data) > 0 {
		return batch, errSizes
	}
	return batch, nil
}
