// Package flat verifies FlatBuffers. The Go runtime has no verifier, and its accessors panic on a bad offset.
package flat

import (
	"encoding/binary"
	"errors"
)

// The ways in which a buffer can fail verification.
var (
	ErrBounds       = errors.New("an offset or length points outside the buffer")
	ErrUnknownField = errors.New("a field is not known to this version")
	ErrShared       = errors.New("offsets lead to the same bytes over and over")
)

// Layout describes a table: one Field for each of its schema's, in order.
type Layout []Field

// Field describes how one field is stored.
type Field struct {
	kind  kind
	size  int
	table Layout
}

type kind uint8

const (
	scalar kind = iota
	byteVector
	wordVector
	stringVector
	table
	tableVector
)

// The fields that have no layout of their own. Bytes serves for strings too, and Words is a vector of U64.
var (
	U8      = Field{kind: scalar, size: 1}
	U32     = Field{kind: scalar, size: 4}
	U64     = Field{kind: scalar, size: 8}
	Bytes   = Field{kind: byteVector, size: 4}
	Words   = Field{kind: wordVector, size: 4}
	Strings = Field{kind: stringVector, size: 4}
)

// Table is a field that refers to one table.
func Table(l Layout) Field { return Field{kind: table, size: 4, table: l} }

// Tables is a field that refers to a vector of tables.
func Tables(l Layout) Field { return Field{kind: tableVector, size: 4, table: l} }

// Verifier checks one buffer.
type Verifier struct {
	Buffer []byte
	// Strict refuses fields beyond a layout, instead of ignoring them.
	Strict bool

	// visited counts the bytes of tables and vectors, each time that an offset leads to them.
	visited int64
}

// Root returns nil if the generated accessors can read every field of the root table, and if all that
// they can read is no larger than the buffer. So neither verifying nor decoding costs more than its size.
func (v Verifier) Root(l Layout) error {
	if !v.holds(0, 4) {
		return ErrBounds
	}
	return v.table(v.follow(0), l)
}

func (v *Verifier) holds(at, size int64) bool { return at >= 0 && at+size <= int64(len(v.Buffer)) }
func (v *Verifier) u16(at int64) int64        { return int64(binary.LittleEndian.Uint16(v.Buffer[at:])) }
func (v *Verifier) u32(at int64) int64        { return int64(binary.LittleEndian.Uint32(v.Buffer[at:])) }
func (v *Verifier) follow(at int64) int64     { return at + v.u32(at) }

func (v *Verifier) table(at int64, l Layout) error {
	if !v.holds(at, 4) {
		return ErrBounds
	}
	vtable := at - int64(int32(v.u32(at)))
	if !v.holds(vtable, 4) {
		return ErrBounds
	}
	size := v.u16(vtable)
	if size < 4 || size%2 != 0 || !v.holds(vtable, size) {
		return ErrBounds
	}
	// A builder ends a vtable with the last field that is set.
	fields := (size - 4) / 2
	if v.Strict && fields > int64(len(l)) {
		return ErrUnknownField
	}
	for i := range min(fields, int64(len(l))) {
		if offset := v.u16(vtable + 4 + 2*i); offset != 0 {
			if err := v.field(at+offset, &l[i]); err != nil {
				return err
			}
		}
	}
	return v.visit(4)
}

func (v *Verifier) visit(size int64) error {
	v.visited += size
	if v.visited > int64(len(v.Buffer)) {
		return ErrShared
	}
	return nil
}

func (v *Verifier) field(at int64, f *Field) error {
	if !v.holds(at, int64(f.size)) {
		return ErrBounds
	}
	if err := v.visit(int64(f.size)); err != nil {
		return err
	}
	switch f.kind {
	case scalar:
		return nil
	case table:
		return v.table(v.follow(at), f.table)
	}
	vector := v.follow(at)
	if !v.holds(vector, 4) {
		return ErrBounds
	}
	length := v.u32(vector)
	if f.kind == wordVector {
		length *= int64(U64.size)
	}
	if f.kind == byteVector || f.kind == wordVector {
		if !v.holds(vector+4, length) {
			return ErrBounds
		}
		return v.visit(length)
	}
	element := Bytes
	if f.kind == tableVector {
		element = Table(f.table)
	}
	for i := range length {
		if err := v.field(vector+4+4*i, &element); err != nil {
			return err
		}
	}
	return nil
}
