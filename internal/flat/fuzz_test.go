package flat

import (
	"slices"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"
	"github.com/stretchr/testify/require"
)

var (
	leaf = Layout{U64, Bytes}
	tree = Layout{U8, U32, Strings, Table(leaf), Tables(leaf)}
)

// treeOf has a vector of leaves, each with a payload. Shared, they are all the same one.
func treeOf(leaves, payload int, shared bool) []byte {
	b := flatbuffers.NewBuilder(0)
	var all []flatbuffers.UOffsetT
	for len(all) <= leaves {
		if shared && len(all) > 0 {
			all = append(all, all[0])
			continue
		}
		bytes := b.CreateByteVector(make([]byte, payload))
		b.StartObject(len(leaf))
		b.PrependUint64Slot(0, 1, 0)
		b.PrependUOffsetTSlot(1, bytes, 0)
		all = append(all, b.EndObject())
	}
	names := b.CreateVectorOfTables([]flatbuffers.UOffsetT{b.CreateString("a"), b.CreateString("")})
	vector := b.CreateVectorOfTables(all[1:])
	b.StartObject(len(tree))
	b.PrependUint8Slot(0, 1, 0)
	b.PrependUint32Slot(1, 2, 0)
	b.PrependUOffsetTSlot(2, names, 0)
	b.PrependUOffsetTSlot(3, all[0], 0)
	b.PrependUOffsetTSlot(4, vector, 0)
	b.Finish(b.EndObject())
	return b.FinishedBytes()
}

// readAll reads as generated accessors do, and returns how many bytes that took.
func readAll(t flatbuffers.Table, l Layout) (read int) {
	for i, f := range l {
		offset := flatbuffers.UOffsetT(t.Offset(flatbuffers.VOffsetT(4 + 2*i)))
		if offset == 0 {
			continue
		}
		read += len(t.Bytes[t.Pos+offset:][:f.size])
		switch f.kind {
		case byteVector:
			read += len(t.ByteVector(t.Pos + offset))
		case table:
			read += readAll(flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(t.Pos + offset)}, f.table)
		case stringVector, tableVector:
			for j := range flatbuffers.UOffsetT(t.VectorLen(offset)) {
				if at := t.Vector(offset) + 4*j; f.kind == stringVector {
					read += 4 + len(t.ByteVector(at))
				} else {
					read += 4 + readAll(flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(at)}, f.table)
				}
			}
		}
	}
	return read
}

func TestOnlyABufferThatSharesItsPartsIsRefusedForIt(t *testing.T) {
	for _, payload := range []int{0, 1, 1000} {
		require.NoError(t, Verifier{Buffer: treeOf(1000, payload, false), Strict: true}.Root(tree))
		require.ErrorIs(t, Verifier{Buffer: treeOf(1000, payload, true)}.Root(tree), ErrShared)
	}
}

func FuzzVerify(f *testing.F) {
	f.Add(treeOf(3, 5, false), true)
	f.Add(treeOf(20, 50, true), false)
	f.Fuzz(func(t *testing.T, buffer []byte, strict bool) {
		buffer = slices.Clip(buffer)
		if (Verifier{Buffer: buffer, Strict: strict}).Root(tree) == nil {
			require.LessOrEqual(t, readAll(flatbuffers.Table{Bytes: buffer, Pos: flatbuffers.GetUOffsetT(buffer)}, tree), len(buffer))
		}
	})
}
