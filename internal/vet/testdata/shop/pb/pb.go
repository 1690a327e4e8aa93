// Package pb has messages in the shapes that protoc-gen-go gives them.
package pb

import (
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/runtime/protoimpl"
)

type Order struct {
	state protoimpl.MessageState
	Note  string
	Side  isOrder_Side
}

type isOrder_Side interface{ isOrder_Side() }

type Order_Buy struct{ Buy int64 }

func (*Order_Buy) isOrder_Side() {}

func (x *Order) Reset()         { *x = Order{} }
func (x *Order) String() string { return protoimpl.X.MessageStringOf(x) }
func (*Order) ProtoMessage()    {}

func (x *Order) ProtoReflect() protoreflect.Message {
	return protoimpl.X.MessageStateOf(protoimpl.Pointer(x))
}

// Stock is of the opaque API.
type Stock struct {
	state             protoimpl.MessageState
	xxx_hidden_Counts map[string]int64
}

func (*Stock) ProtoReflect() protoreflect.Message { return nil }

type Extendable struct {
	state           protoimpl.MessageState
	extensionFields protoimpl.ExtensionFields
}

func (*Extendable) ProtoReflect() protoreflect.Message { return nil }
